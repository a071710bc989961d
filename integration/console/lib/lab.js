// A sick host: a real systemd with a failed unit, a slow boot, a full disk, and markup wherever a host can write.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { local, run } from "../../clients/lib/programs.js";

/** A process's name has at most 15 bytes. */
export const PROCESS_MARKUP = "<img src=x>";
export const LOG_MARKUP = `<img src=x onerror="document.title='pwned'"><script>document.title='pwned'</script>`;

const SICK = {
  "postgresql.service": "[Unit]|Description=PostgreSQL|[Service]|Type=oneshot|RemainAfterExit=yes|ExecStart=sleep 0.8",
  "backup.service":
    "[Unit]|Description=Nightly backup|After=postgresql.service|[Service]|Type=oneshot|" +
    `ExecStart=sh -c 'echo "<3>pg_dump: could not write to /srv/data: No space left on device"; exit 1'`,
};

/** A lab shares the machine's kernel and the binary's disk, whose health is none of a test's business. */
const SHARED = ["memory", "cpu", "drives", "raid", "zfs", "btrfs", "sensors", "kernel", "limits", "clock"];
const CHECKS = `checks:
  disk: {ignore: [/usr/local/bin/fleetmind]}
${SHARED.map((name) => `  ${name}: {enabled: false}\n`).join("")}`;

const asRoot = (words) => (process.getuid() === 0 ? words : ["sudo", ...words]);

/** Without `isSick`, a healthy host. */
export async function bootLab(binary, isSick) {
  const image = local("../../target/tools/systemd-lab.tar");
  if (!existsSync(image)) throw new Error("the systemd lab has no image; scripts/setup makes it");
  const directory = mkdtempSync(join(tmpdir(), "fleetmind-console-lab-"));
  const units = join(directory, "files/etc/systemd/system");
  mkdirSync(join(units, "multi-user.target.wants"), { recursive: true });
  writeFileSync(join(directory, "files/etc/checks.yml"), CHECKS);
  for (const [name, lines] of Object.entries(isSick ? SICK : {})) {
    writeFileSync(join(units, name), `${lines.replaceAll("|", "\n")}\n`);
    symlinkSync(`../${name}`, join(units, "multi-user.target.wants", name));
  }
  const [program, ...args] = asRoot([local("../labs/systemd"), "boot", image, directory, binary]);
  const supervisor = spawn(program, args, { stdio: ["pipe", "pipe", "inherit"] });
  const closed = once(supervisor, "close");
  const [init] = await Promise.race([once(createInterface(supervisor.stdout), "line"), closed.then(() => [])]);
  if (!init) throw new Error("the systemd lab did not boot; it needs root or sudo");

  // It keeps the test's network, so that a daemon in it can be reached.
  const command = (...words) =>
    asRoot(["nsenter", "--target", init, "--mount", "--pid", "--uts", "--ipc", "--cgroup", ...words]);
  const sh = (script, ...words) => {
    const [enter, ...rest] = command("bash", "-euc", script, "bash", ...words);
    return run(enter, rest);
  };
  await sh(
    "until busctl status org.freedesktop.systemd1; do sleep 0.05; done; systemctl is-system-running --wait || true",
  );
  if (isSick)
    await sh(
      "mkdir -p /srv/data; mount -t tmpfs -o size=64M data /srv/data; fallocate -l 62M /srv/data/wal;" +
        "mkdir -p /srv/logs; mount -t tmpfs -o size=16M logs /srv/logs; fallocate -l 14600K /srv/logs/old",
    );
  return {
    /** Its pid is noted, since the process outside is only nsenter. That would stop with its child, so setsid is between. */
    daemon: (...variables) =>
      command(
        "setsid",
        "--fork",
        "--wait",
        "env",
        ...variables,
        "sh",
        "-c",
        'echo $$ >/run/daemon.pid; exec fleetmind "$@"',
        "sh",
      ),
    signalDaemon: (signal) => sh('kill -s "$1" "$(cat /run/daemon.pid)"', signal),
    /** Returns once the journal has it. */
    logError: (message) =>
      sh(
        `systemd-cat -t app -p err echo "$1"; until journalctl -t app | grep -qF -- "$1"; do sleep 0.05; done`,
        message,
      ),
    /** It holds 40 MB, so that it is among the largest. */
    startProcess: (name) =>
      sh(
        `cp /usr/bin/perl "/tmp/$1"; systemd-run --unit=named "/tmp/$1" -e 'my @a = (1) x 1e6; open F, ">/tmp/up"; sleep'
         until [ -e /tmp/up ]; do sleep 0.05; done`,
        name,
      ),
    mount: (point) => sh('mkdir -p "$1"; mount -t tmpfs spare "$1"', point),
    /** As a suspend would. */
    freezeDaemon: (seconds) =>
      sh('pid=$(cat /run/daemon.pid); kill -STOP "$pid"; sleep "$1"; kill -CONT "$pid"', String(seconds)),
    /** A service that has used up its descriptors, which is a finding, and has left zombies, which is a sign. */
    leak: () =>
      sh(
        `systemd-run --unit=leaky -p LimitNOFILE=64 perl -e 'unless (fork) { fork or exit for 1..25; mkdir "/tmp/forked"; sleep } while (open my $f, "<", "/etc/passwd") { push @a, $f } mkdir "/tmp/leaked"; sleep'
         until [ -e /tmp/leaked ] && [ -e /tmp/forked ]; do sleep 0.05; done`,
      ),
    async stop() {
      supervisor.stdin.end();
      await closed;
      const [remove, ...rest] = asRoot(["rm", "-rf", directory]);
      await run(remove, rest);
    },
  };
}
