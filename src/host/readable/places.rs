//! The places and names that the rows of the readable set go by.

use std::borrow::Cow;
use std::path::Path;

pub(super) const LOG_DIRECTORY: &str = "/var/log";
/// systemd closes this directory to all, and mounts each dynamic user's part of it into that service.
pub(super) const DYNAMIC_USERS_LOG_DIRECTORY: &str = "/var/log/private";

/// /etc, /usr/local/etc, and systemd's unit directories outside those.
pub const CONFIGURATION_DIRECTORIES: [&str; 12] = [
    "/etc",
    "/usr/local/etc",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
    "/run/systemd/system",
    "/run/systemd/system.control",
    "/run/systemd/system.attached",
    "/run/systemd/transient",
    "/run/systemd/generator",
    "/run/systemd/generator.early",
    "/run/systemd/generator.late",
];

/// Where /etc/resolv.conf and /etc/os-release lead on most hosts.
const LINKED_FROM_ETC: [&str; 6] = [
    "/run/systemd/resolve/stub-resolv.conf",
    "/run/systemd/resolve/resolv.conf",
    "/usr/lib/systemd/resolv.conf",
    "/run/NetworkManager/resolv.conf",
    "/run/resolvconf/resolv.conf",
    "/usr/lib/os-release",
];

/// What the stock syslog configs of Debian, Ubuntu, Red Hat and SUSE write.
const SYSLOG_FILES: &str = "auth.log boot.log cron cron.log daemon.log debug firewall kern.log localmessages lpr.log \
    mail mail.err mail.info mail.log mail.warn maillog messages secure spooler syslog user.log warn";
const COMPRESSED_ENDINGS: [&str; 5] = [".gz", ".xz", ".zst", ".zstd", ".bz2"];
const PERSONAL_DIRECTORIES: [&str; 5] = ["/home", "/root", "/run/user", "/var/home", "/var/roothome"];
/// A file with one of these endings is no log, though it lies in a directory of logs.
const CONFIG_ENDINGS: &str = "cfg cnf conf config env ini properties sh toml xml yaml yml";

/// These end the name of a copy, or of a compressed file.
const COPY_WORDS: &str = "backup bak bkp bz copy disabled dist dpkg gz new old orig original prev rpmnew rpmsave save \
    tmp txt xz zst";

/// Directories that many programs share, so that a service's use of one says nothing of the other files in it.
const SYSTEM_DIRECTORIES: &str = "/ /bin /boot /etc /home /lib /lib64 /media /mnt /opt /root /run /sbin /snap/bin \
    /srv /tmp /usr /usr/bin /usr/games /usr/lib /usr/lib64 /usr/libexec /usr/local /usr/local/bin /usr/local/lib \
    /usr/local/libexec /usr/local/sbin /usr/local/share /usr/sbin /usr/share /var /var/backups /var/cache /var/lib \
    /var/mail /var/spool /var/tmp";

pub(super) fn file_name(path: &Path) -> Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

/// Whether a list, written with spaces between its words, has this one.
pub(super) fn is_listed(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed == word)
}

/// The name of the log that this is a generation of: `syslog` for `syslog.2.gz` and for `syslog-20240131`.
fn without_rotation(name: &str) -> &str {
    let name = COMPRESSED_ENDINGS.iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(name);
    let base = name.trim_end_matches(|c: char| c.is_ascii_digit() || matches!(c, '.' | '-' | '_'));
    if name[base.len()..].starts_with(['.', '-', '_']) { base } else { name }
}

pub(super) fn is_configuration(path: &Path) -> bool {
    CONFIGURATION_DIRECTORIES.iter().chain(&LINKED_FROM_ETC).any(|place| path.starts_with(place))
}

pub(super) fn is_personal(path: &Path) -> bool {
    PERSONAL_DIRECTORIES.iter().any(|directory| path.starts_with(directory))
}

pub(super) fn is_system_directory(path: &Path) -> bool {
    is_listed(SYSTEM_DIRECTORIES, &path.to_string_lossy())
}

pub(super) fn is_syslogs(path: &Path) -> bool {
    path.parent() == Some(Path::new(LOG_DIRECTORY)) && is_listed(SYSLOG_FILES, without_rotation(&file_name(path)))
}

/// Goes by the layout below a runtime's data directory, since that directory can be anywhere.
pub(super) fn is_runtime_log(path: &Path) -> bool {
    let is_id = |name: &str| name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    let text = path.to_string_lossy();
    let Some((directory, name)) = text.rsplit_once('/') else { return false };
    let name = without_rotation(name);
    match directory.split('/').collect::<Vec<_>>()[..] {
        ["", "var", "log", "pods", _, _] | ["", "var", "log", "containers"] => name.ends_with(".log"),
        [.., "containers", id] => is_id(id) && name.strip_suffix("-json.log") == Some(id),
        [.., "containers", id, "local-logs"] => is_id(id) && name == "container.log",
        [.., store, id, "userdata"] => store.ends_with("-containers") && is_id(id) && name == "ctr.log",
        // This is nerdctl's layout, which has a namespace before the id.
        [.., "containers", _, id] => is_id(id) && name.strip_suffix("-json.log") == Some(id),
        _ => false,
    }
}

/// Whether the path would be in the set if a process had it open for writing.
pub(super) fn may_be_other_log(path: &Path) -> bool {
    // LevelDB, RocksDB and Kafka keep their data in files such as 000123.log.
    let is_segment = |stem: &str| stem.bytes().all(|byte| byte.is_ascii_digit());
    file_name(path).strip_suffix(".log").is_some_and(|stem| !is_segment(stem)) && !is_personal(path)
}

/// Whether the name is that of a log, or of one of its generations.
pub(super) fn has_log_name(path: &Path) -> bool {
    [".log", "_log", "-log", ".out", ".err"].iter().any(|ending| without_rotation(&file_name(path)).ends_with(ending))
}

pub(super) fn is_named_like_log(path: &Path) -> bool {
    let is_in_logs = path.parent().into_iter().flatten().any(|directory| directory == "log" || directory == "logs");
    has_log_name(path) || (is_in_logs && !is_named_like_config(path))
}

/// As `app.conf`, `app.conf.bak` and `app.conf.gz` are, and `app.conf.log` is not.
pub(super) fn is_named_like_config(path: &Path) -> bool {
    let name = file_name(path).to_ascii_lowercase();
    let endings = name.split_once('.').map_or("", |(_, endings)| endings).split(|c: char| !c.is_ascii_alphabetic());
    let last = endings.rev().find(|word| !word.is_empty() && !is_listed(COPY_WORDS, word));
    // A job's log may be named after its script, and a script itself is known by its first line.
    last.is_some_and(|last| last != "sh" && is_listed(CONFIG_ENDINGS, last)) || name.starts_with("userlist.")
}

/// Whether this, after a file's name, marks a copy of that file, as `.bak`, `~` and `-20240131` do.
pub(super) fn marks_a_copy(ending: &str) -> bool {
    let mut words = ending.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| !word.is_empty());
    let is_copy = ending.starts_with('.') || words.all(|word| is_listed(COPY_WORDS, word));
    is_copy && !ending.starts_with(|c: char| c.is_ascii_alphanumeric()) && !ending.contains('/')
}

/// As `.env`, `.env.production`, `.env-old`, `shop.env` and `env.bak` are.
pub(super) fn is_named_like_environment_file(path: &Path) -> bool {
    let name = file_name(path).to_ascii_lowercase();
    let mut endings = name.split('.').skip(1).filter_map(|part| part.split(|c: char| !c.is_ascii_alphabetic()).next());
    let is_bare = is_listed("env env~ env.bak env.backup env.old env.orig env.save", &name);
    (is_bare || endings.any(|ending| ending == "env" || ending == "envrc")) && !has_log_name(path)
}
