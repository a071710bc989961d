"""The tools that read logs, configuration, cron jobs, containers and certificates."""

import json
import secrets

from guest import Guest
from node import Json, Node
from report import check, eventually, same, wait_for
from rows import messages, picked, table, words

from .registry import oracle
from .triage import is_hidden

CANARY = "canary-of-the-lab"


def gives_no_text(what: str, answer: Json, kind: str) -> None:
    kinds = {note["kind"] for note in answer.get("unavailable", [])}
    check(f"{what}: no text, and {kind}", "text" not in answer and kind in kinds, answer)


@oracle
def read_log(node: Node, guest: Guest) -> None:
    path = f"/var/log/lab{secrets.token_hex(3)}.log"
    guest.sh(f"""for step in gzip renamed current; do echo "$(date -Is) ERROR the $step one" >>{path}
          case $step in gzip) gzip <{path} >{path}.2.gz; rm {path} ;; renamed) mv {path} {path}.1 ;; esac; done
        chown root:adm {path}*; chmod 640 {path}*""")
    theirs = sorted(guest.sh(f"zcat -f {path}* | cut -d ' ' -f 2-").splitlines())
    same("read_log: zcat", messages(node.call("read_log", {"path": path})), theirs)
    everywhere = node.call("read_log", {"match": "the (gzip|renamed|current) one", "since": "1h"})
    same("read_log: finds it among all logs", messages(everywhere), theirs)
    guest.sh(f"chmod 600 {path}*")
    closed = node.call("read_log", {"path": path})
    check("read_log: refuses a log of root's alone", not closed.get("rows") and closed.get("unavailable"), closed)
    guest.sh(f"rm {path}*")


@oracle
def read_file(node: Node, guest: Guest) -> None:
    same("read_file: cat", node.call("read_file", {"path": "/etc/hosts"})["text"].strip(), guest.sh("cat /etc/hosts"))
    gives_no_text("read_file of /etc/shadow", node.call("read_file", {"path": "/etc/shadow"}), "forbidden")
    path = f"/etc/lab{secrets.token_hex(3)}.conf"
    guest.sh(f"printf '%s\\n' 'port = 80' 'password = {CANARY}' >{path}")
    if node.is_snap:
        gives_no_text("read_file of another config", node.call("read_file", {"path": path}), "denied")
        gives_no_text("read_file of the base snap's", node.call("read_file", {"path": "/etc/os-release"}), "denied")
    else:
        same("read_file: redacts", node.call("read_file", {"path": path})["text"], "port = 80\npassword = [redacted]\n")
        wait_for("its first version", lambda: node.rows("list_changes", {"where": f"subject = {path}"}))
        since = guest.sh(f"date +%FT%T.%3NZ; sed -i s/80/81/ {path}")

        def diff() -> str:
            return str(node.call("read_file", {"path": path, "diff_since": since}).get("diff"))

        eventually("read_file: the diff of an edit", lambda: "-port = 80\n+port = 81\n" in diff())
    guest.sh(f"rm {path}")


@oracle
def list_files(node: Node, guest: Guest) -> None:
    guest.sh("install -d -m 750 /var/log/closed; echo a >/var/log/closed/a.log; ln -sf a.log /var/log/closed/link")
    rows = node.rows("list_files", {"path": "/var/log/closed"})
    theirs = words(guest.sh("find /var/log/closed -printf '%p %04m %u\\n'"))
    same("list_files: find", table(rows, "path", "mode", "owner"), theirs)
    row = node.rows("list_files", {"path": "/var/log/closed/a.log", "as_user": "tenant"})[0]
    is_refused = bool(guest.refusal("runuser -u tenant -- cat /var/log/closed/a.log"))
    same("list_files: as_user, runuser", [row.get("denied_at"), is_refused], ["/var/log/closed", True])
    guest.sh("rm -r /var/log/closed; echo '# edited' >>/etc/host.conf")
    edited = {"path": "/etc", "where": "differs_from_package = true", "fields": "path"}
    if node.is_snap:
        is_hidden("list_files of /etc", node.call("list_files", edited))
    else:
        changed = words(guest.sh("dpkg --verify base-files | awk '$1 ~ /5/ && $NF ~ /^.etc/ {print $NF}'"))
        ours = table(node.rows("list_files", edited), "path")
        check("list_files: dpkg --verify", changed and changed <= ours, (ours, changed))


@oracle
def list_cron_jobs(node: Node, guest: Guest) -> None:
    guest.sh("""mkdir -p /etc/cron.d; install -d -m 1730 /var/spool/cron/crontabs
        echo '0 3 * * * root /bin/true' >/etc/cron.d/lab
        echo '5 4 * * * /bin/false' | install -m 600 -o tenant /dev/stdin /var/spool/cron/crontabs/tenant""")
    answer = node.call("list_cron_jobs", {"where": "command ~ ^/bin/(true|false)$"})
    guest.sh("rm /etc/cron.d/lab /var/spool/cron/crontabs/tenant")
    if node.is_snap:
        is_hidden("list_cron_jobs", answer)
    else:
        staged = {("root", "0 3 * * *"), ("tenant", "5 4 * * *")}
        same("list_cron_jobs: the system's and a user's", table(answer["rows"], "user", "schedule"), staged)


@oracle
def list_containers(node: Node, guest: Guest) -> None:
    """This shows only that the files can be reached. `just test-runtimes` has them written by the real runtimes."""
    full_id, now = secrets.token_hex(32), guest.sh("date +%FT%TZ")
    directory, state = f"/var/lib/docker/containers/{full_id}", {"ExitCode": 3, "StartedAt": now, "FinishedAt": now}
    guest.sh(f"install -d -m 710 /var/lib/docker {directory}")
    for name, content in {
        "config.v2.json": {"ID": full_id, "Name": "/shop", "State": state, "Config": {"Image": "shop:2"}},
        "hostconfig.json": {"LogConfig": {"Type": "json-file"}},
        f"{full_id}-json.log": {"log": "its last words\n", "stream": "stderr", "time": now},
    }.items():
        guest.sh(f"umask 077; cat >{directory}/{name}", f"{json.dumps(content)}\n".encode())
    answer = node.call("list_containers")
    if node.is_snap:
        is_hidden("list_containers", answer)
    else:
        same("list_containers: one that exited", table(answer["rows"], "name", "exit_code"), {("shop", "3")})
        log = node.call(*picked(answer["next"][0], "tool", "arguments"))
        same("list_containers: leads to its log", messages(log), ["its last words"])
    guest.sh("rm -r /var/lib/docker")


@oracle
def list_certificates(node: Node, guest: Guest) -> None:
    path = "/etc/lab-site.pem"
    # A program that is called openssl is never connected to, so the server runs under another name.
    guest.sh(f"""umask 077; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -quiet -days 10 \
          -subj /CN=lab.test -keyout - >{path}
        cp /usr/bin/openssl /usr/local/bin/site
        systemd-run --quiet --unit=site site s_server -www -accept 127.0.0.1:443 -cert {path}""")
    wait_for("it to listen", lambda: guest.sh("ss -Hltn sport = 443"))
    answer = node.call("list_certificates", {"where": "subject ~ lab.test", "fields": ["*"]})
    ends = guest.sh(f'date -d "$(openssl x509 -in {path} -noout -enddate | cut -d = -f 2)" +%FT%TZ')
    guest.sh(f"systemctl stop site; rm {path} /usr/local/bin/site")
    places = {(row.get("path") or row["listener"], row["not_after"]) for row in answer["rows"]}
    expected = {("127.0.0.1:443", ends)} | (set() if node.is_snap else {(path, ends)})
    check("list_certificates: openssl x509", places == expected, (answer, expected))
