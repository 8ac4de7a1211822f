// The debug adapter, on standard input and output.

import { Session } from "./session";

const session = new Session();
for (const signal of ["SIGTERM", "SIGHUP", "SIGINT"]) {
  process.on(signal, () => {
    session.shutdown();
  });
}
session.start(process.stdin, process.stdout);
