// The button that closes a connection, in its own row or in a consumer's.
import { post } from "./api.js";
import { riskyButton } from "./dialogs.js";
import { notes } from "./format.js";

// With connectedAt, the broker refuses if the id has gone to another client since a restart.
export const closeButton = ({ id, connectedAt, clientId, user, address }) =>
  riskyButton("Close", `Close connection ${id}?`,
    `This ends all consumers of ${notes(clientId, user, address)}. What they hold is redelivered.`,
    () => post("close", { connection: id, connectedAt }).then(() => `Closed connection ${id}`));
