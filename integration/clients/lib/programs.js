// Runs programs to their end.
import { execFile } from "node:child_process";
import { join } from "node:path";

/** A path in this folder. */
export const local = (...parts) => join(import.meta.dirname, "..", ...parts);

/** Resolves to `{stdout, stderr}`. Unless the exit status is 0, rejects with all that was printed. */
export function run(program, args, env) {
  return new Promise((resolve, reject) => {
    execFile(program, args, { env, maxBuffer: 2 ** 26, timeout: 240_000 }, (error, stdout, stderr) => {
      if (error) reject(new Error(`${program} ended with ${error.code ?? error.signal}:\n${stdout}\n${stderr}`));
      else resolve({ stdout, stderr });
    });
  });
}
