"""Prepared XA branches pass from one broker of a PostgreSQL pair to the other."""

import harness
import postgres
import test_xa


class Takeovers(test_xa.Case):
    def test_the_standby_holds_and_decides_what_the_killed_broker_prepared(self):
        database = self.enterContext(postgres.Server())
        self.start(data=database.uri)

        def take_over(life):
            standby = self.broker("", test_xa.LISTEN, data=database.uri, wait=False)
            standby.wait_log("standing by")
            self.server.kill()
            self.server = standby
            standby.port_of("tcp")

        self.survive(take_over, seed=3, lives=3)


if __name__ == "__main__":
    harness.main()
