"""The MQTT crash test on PostgreSQL, where each kill is followed by a standby's takeover."""

import harness
import mqtt_harness
import postgres
import test_mqtt_crash


class Takeovers(test_mqtt_crash.Survival):
    def member(self):
        broker = self.broker(listen=[mqtt_harness.MQTT], data=self.database.uri, wait=False)
        broker.wait_log(r"\bready$|standing by")
        return broker

    def replace_broker(self, number):
        standby = self.member()
        self.server.stop(number)
        self.server = standby.wait_ready()

    def test_sessions_and_retained_messages_pass_to_the_standby(self):
        self.database = self.enterContext(postgres.Server())
        self.server = self.member().wait_ready()
        self.survive(seed=3, lives=5)


if __name__ == "__main__":
    harness.main()
