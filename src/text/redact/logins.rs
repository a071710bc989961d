//! Logins in the commands of programs that have no rules of their own, by the habits that most clients share.

use std::ops::Range;

use super::is_in_list;
use super::names::is_name_byte;
use super::word_list::WordList;

/// To these programs, `-u` and `-p` mean something other than a user and a password.
static OTHER_PROGRAMS: WordList = WordList::new(
    "journalctl systemctl systemd-run docker podman nerdctl start-stop-daemon mvn mvnw gradle ps top lsof sar mpstat \
     pidstat ssh scp sftp psql tmux nmap cp diff",
);
static COMMON_GROUPS: WordList = WordList::new("root wheel adm users staff nogroup nobody daemon www-data");
/// What stands before the colon in `mailto:me@example.org` and its like.
static ADDRESS_KINDS: WordList =
    WordList::new("mailto sip sips xmpp acct user group serviceaccount domain email from to cc npm git ssh sftp");

#[derive(Default)]
pub(super) struct Logins {
    is_other_program: bool,
    /// The options so far name a user or a server.
    is_client: bool,
}

impl Logins {
    /// Which part of the word is a password. In a line that may be no command, only an option shows one.
    pub fn secret_in(&mut self, word: &str, previous: &str, is_command: bool) -> Option<Range<usize>> {
        let is_option = word.starts_with('-');
        if !is_option && !previous.starts_with('-') {
            // Another program may start here, as after sudo's options.
            self.is_client = false;
            self.is_other_program |= OTHER_PROGRAMS.has(word.rsplit('/').next().unwrap_or(word));
        }
        if !is_command && !previous.starts_with('-') {
            return None;
        }
        let names_user = matches!(previous, "-u" | "-U" | "--user" | "--username" | "--login");
        self.is_client |= !is_option && (names_user || matches!(previous, "-h" | "-H" | "--host"));
        let whole = |start: usize| Some(start..word.len());
        if let Some((login, _)) = word.rsplit_once('@').filter(|(_, host)| !host.contains(':') && !is_option) {
            let (user, password) = login.split_once(':')?;
            let is_user = user.bytes().all(|byte| is_name_byte(byte) || byte == b'/') && !ADDRESS_KINDS.has(user);
            // A ZFS snapshot, a remote path or a package's version may have a colon before its `@` too.
            let is_password = !password.contains(['/', ':', ' ']) && !password.is_empty();
            return (is_user && is_password).then_some(user.len() + 1..login.len());
        }
        if self.is_other_program || is_option {
            return None;
        }
        if let Some(login) = word.strip_prefix("user=").or(names_user.then_some(word)) {
            let (user, password) = login.split_once([':', '%'])?;
            let is_group = user == password || COMMON_GROUPS.has(password);
            let is_user = user.bytes().all(|byte| is_name_byte(byte) || byte == b'\\');
            return whole(word.len() - password.len()).filter(|_| is_user && !is_group && can_be_password(password));
        }
        whole(0).filter(|_| self.is_client && matches!(previous, "-p" | "-P") && can_be_password(word))
    }
}

/// Rules out ports, lists of ports, paths, protocols and assignments.
fn can_be_password(value: &str) -> bool {
    let is_numeric = value.bytes().all(|byte| byte.is_ascii_digit() || b":.,-".contains(&byte));
    let is_other = value.starts_with('/') || value.contains('=') || is_in_list("tcp udp icmp http https all", value);
    !is_numeric && !is_other
}
