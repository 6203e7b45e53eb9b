// The first view: the broker's totals, and what is most likely to need an operator.
import { charts } from "./charts.js";
import { consumerTable } from "./consumers.js";
import { destinationTable } from "./destinations.js";
import { fill, styled, tiles } from "./dom.js";
import { bytes, count, notes, plural } from "./format.js";

// The samples of the broker's figures. They are taken in every view, so the charts have no holes.
export const brokerSamples = [];

export function overview() {
  const totals = styled("dl", "tiles");
  const graphs = charts();
  const lists = [
    destinationTable({ sort: "-depth", size: 10 }),
    consumerTable({ sort: "-silence", size: 5 }),
  ];

  function refresh(broker) {
    fill(totals, tiles([
      ["In", count(broker.enqueueRate), "sent a second"],
      ["Out", count(broker.consumeRate), "consumed a second"],
      ["Ready", count(broker.depth),
        notes(`${count(broker.inFlight)} in flight`, broker.delayed && `${count(broker.delayed)} delayed`)],
      ["Dead-lettered", count(broker.deadLettered), "since the start"],
      ["Memory", bytes(broker.memoryUsed), `of ${bytes(broker.memoryLimit)}`],
      ["Store", broker.hasStore ? bytes(broker.storeSize) : "none", plural(broker.commits, "commit")],
    ]));
    graphs.draw(brokerSamples);
    return Promise.all(lists.map((list) => list.refresh(broker)));
  }
  return { node: styled("div", "", totals, graphs.node, lists.map(({ node }) => node)), refresh };
}
