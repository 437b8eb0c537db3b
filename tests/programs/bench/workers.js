// Starts as many workers as its argument says. Once all run, it prints its pid, and waits for the
// end of its input.
const { Worker, isMainThread, parentPort } = require("worker_threads");

if (isMainThread) {
  let starting = Number(process.argv[2]);
  for (let left = starting; left > 0; left--) {
    new Worker(__filename).on("message", () => {
      if (--starting === 0) console.log(String(process.pid));
    });
  }
  process.stdin.on("end", () => process.exit()).resume();
} else {
  parentPort.on("message", () => {}).postMessage("running");
}
