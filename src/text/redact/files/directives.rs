//! Directives in which only the position says that a word is a secret.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::keys::Key;
use super::lines::Line;
use super::{expression, plain_values};
use crate::text::redact::Secrets;

/// Each has a part of the paths that it applies to, and an expression whose groups are the secrets in a line.
#[rustfmt::skip]
const DIRECTIVES: &[(&str, &str)] = &[
    // A list of users, as PgBouncer's.
    ("", r#"^"[^"]*"\s+"(.*)"(?:\s+"")?\s*$"#),
    // A login with no scheme before it.
    ("", r#"(?:^|[\s="'])(?:mailto:|sips?:|[\w.-]+:([^\s:/@"']+)@(?:[a-z][\w.-]*|[\d.]+)(?:[\s"'/;,]|:\d+\b|$))"#),
    // A user and a password as one value. A user and a group are written alike, so the group is hidden too.
    ("", r#"(?:login|users?|account|userinfo|auth[_-]?(?:pair|basic))["']?\s*(?:=>?|:\s)\s*["']?[a-z][\w.@-]*:([^\s"'/][^\s"']*)"#),
    // The password of an LDAP helper, after the name that it binds as.
    ("", r#"\s-(?-i:D)\s.*\s-(?-i:w)\s*("[^"]*"|'[^']*'|\S+)|\s-(?-i:w)\s*("[^"]*"|'[^']*'|\S+)\s.*-(?-i:D)\s+["']?\w+="#),
    // Apache and nginx.
    ("", r"^(?:authbasicfake|mdexternalaccountbinding)\s+\S+\s+(.+)"),
    ("", r"^(?:ldaptrusted(?:client|global)cert|proxyremote(?:match)?)\s+\S+\s+\S+\s+(.+)"),
    ("", r"^secure_link_md5\s+(.+?);?$"),
    // HAProxy and Monit.
    ("", r"^(?:stats\s+auth|allow)\s+[^\s:]+:([^\s:/]*[^\s:/0-9a-f].*|[^:]+)$"),
    ("", r"^stats\s+auth\s+[^\s:]+:(.+)"),
    ("", r#"^(?:tcp-check\s+)?send\s+["']?auth\\?\s(.+)"#),
    ("", r"hdr\([\w-]*(?:key|token|auth|secret)[\w-]*\)\s+(?:-i\s+)?(?:-m\s+\w+\s+)?(?:-i\s+)?([^\s}-][^}]*[^\s}])"),
    // Kafka's users, and the login at its schema registry.
    ("", r#"\buser_\w+="([^"]*)"\s*(?:[;\\]|$|user_)"#),
    ("", r"\buser\.info\s*=\s*[^\s:]+:(.+)"),
    // Nagios keeps passwords in its macros, or passes them to a check. Asterisk's mailboxes start with their PIN.
    ("", r"^\$user\d+\$\s*=\s*(.+)"),
    ("", r"^check_command\s+[\w-]*(?:cred|auth|sql|snmp)[\w-]*!(.+)"),
    ("voicemail", r"^\d+\s*=>\s*([^,]+),"),
    // What follows a `%` is a cron job's input, unless it is the rest of a date's format.
    ("/cron", r#"^[\d*@](?:[^%\\]|\\.)*[^\\+"'%]%(.+)"#),
    // RabbitMQ, Tomcat and FRR.
    ("", r#"\{(?:other_bind|dn_lookup_bind),\s*\{"[^"]*",\s*"([^"]*)"#),
    ("", r#"<Server\s.*\bshutdown="([^"]*)"#),
    ("", r"^ip(?:v6)?\s.*\bauthentication\s+(?:string\s+|.*\bkey\s+)(.+)|^ip\s+nhrp\s+authentication\s+(.+)"),
    // The address of a chat's webhook is its secret.
    ("", r#"(?:slack|chat|teams|hook)[\w.-]*ur[il](?:\[\w+\])?["']?\s*[:=]\s*["']?\w+://[^/\s]+/([^\s"']+)"#),
    // Network UPS Tools.
    ("", r#"^certident\s+(?:"[^"]*"|\S+)\s+(.+)"#),
    ("", r"^monitor\s+\S+\s+\d+\s+\S+\s+(.+?)(?:\s+(?:primary|secondary|master|slave))?$"),
    // rsyslog's databases.
    ("", r"(?:\s>|:om(?:my|pg)sql:)[^\s,]+,[^\s,]+,[^\s,]+,(.+)"),
    // ProFTPD.
    ("", r#"^(?:sqlconnectinfo\s+\S+\s+\S+|sqlnamedconnectinfo(?:\s+\S+){4}|ldapbinddn\s+(?:"[^"]*"|[^"\s]+))\s+(.+)"#),
    ("", r"^(?:radius(?:auth|acct)|redis)server\s+[^\s=]+\s+(.+)"),
    // hostapd and NATS.
    ("", r"^(?:radius_das_client=\S+|r[01]kh=\S+\s+\S+)\s+(.+)"),
    ("nats", r#"\bek\s*[:=]\s*("[^"]*"|[^\s,}]+)"#),
    // Netdata's recipients at PagerDuty and Prowl are keys, and Roundcube has a password after the database's number.
    ("", r#"^\w*recipients?_(?:pd|prowl)(?:\[\w+\])?=["']?([^"']+)"#),
    ("roundcube", r#"['"][\w.-]+:\d+:\d+:([^'"]+)"#),
    // Redis.
    ("", r"^sentinel\s+auth-pass\s+\S+\s+(.+)"),
    ("", r"^user\s+\S+\s(?:.*?\s)??[><#!](\S+(?:.*\s[><#!]\S+)?)"),
    ("", r"^rename-command\s+\S+\s+(.+)"),
    // Net-SNMP.
    ("", r"^(?:r[ow]community6?|trapcommunity)\s+(\S+)"),
    ("", r"^authcommunity\s+\S+\s+(\S+)"),
    ("", r"^com2sec(?:6|unix)?\s+(?:-Cn\s+\S+\s+)?\S+\s+\S+\s+(.+)"),
    ("", r"^(?:trap2?sink|informsink|smuxpeer)\s+(?:-\S+\s+\S+\s+)*\S+\s+(.+)"),
    ("", r"^createuser\s+(?:-e\s+\S+\s+)?\S+\s+(?:(?:md5|sha[\d-]*)\s+)?(.+)"),
    ("snmp", r#"\s-(?-i:[cAX]|3[mMkK])\s*("[^"]*"|\S+)"#),
    // Exim.
    ("", r"^(?:hide\s+\w+|client_send|(?:mysql|pgsql|oracle|redis|ibase)_servers)\s*=\s*(.+)"),
    ("", r"^server_condition\s*=\s*(.*\beqi?\s*\{.*)"),
    // A command that prints a secret, or is handed one.
    ("", r"(?:pass|secret|token|key)[\w-]*(?:command|cmd|eval|program|dialog)\b.*?\b(?:echo|printf)\s+(.+)"),
    ("", r"\b(?:echo|printf)\s+([^|>]+?)\s*(?:>>?|\|\s*(?:sudo\s+)?tee)\s*\S*(?:pass|secret|token|key|cred)"),
    ("", r"(?:passwd|kinit|cryptsetup|sudo -S|-stdin)\b.*<<<\s*(.+)"),
];

/// Finds the few lines for which it is worth trying each directive.
static ANY_DIRECTIVE: LazyLock<Regex> =
    LazyLock::new(|| expression(&Vec::from_iter(DIRECTIVES.iter().map(|(_, pattern)| *pattern)).join("|")));
static COMPILED: LazyLock<Vec<(&str, Regex)>> =
    LazyLock::new(|| DIRECTIVES.iter().map(|(place, pattern)| (*place, expression(pattern))).collect());

pub(super) fn find(path: &str, text: &str, lines: &[Line], secrets: &mut Secrets) {
    let bodies = lines.iter().map(|line| (line, line.body(text).trim_end()));
    for (line, body) in bodies.filter(|(_, body)| ANY_DIRECTIVE.is_match(body.as_bytes())) {
        for (_, directive) in COMPILED.iter().filter(|(place, _)| path.contains(place)) {
            for found in directive.captures_iter(body.as_bytes()) {
                let groups = found.iter().skip(1).flatten().map(|group| group.range());
                let is_plain = |value: &str| plain_values::is_plain("", Key::Secret, value.trim_matches(['"', '\'']));
                let hidden = groups.filter(|group| !body.get(group.clone()).is_some_and(is_plain));
                secrets.extend(hidden.map(|group| line.body + group.start..line.body + group.end));
            }
        }
    }
}
