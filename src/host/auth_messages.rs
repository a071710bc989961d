//! What sshd, login and sudo say in their log lines. Whether a line is truly theirs is for the caller to judge.

use crate::text::redact;

const AMBIGUOUS_USER: &str =
    "an unknown user: the line has the fields of two commands, so read it whole in read_journal";

#[derive(Debug, PartialEq)]
pub struct Login {
    pub user: String,
    /// Such as "ssh from 192.0.2.1 (publickey)".
    pub how: String,
}

#[derive(Debug, PartialEq)]
pub struct SudoCommand {
    pub user: String,
    pub run_as: String,
    /// It is redacted.
    pub command: String,
    /// Why sudo did not run it.
    pub refusal: Option<String>,
}

fn clean(text: &str) -> String {
    redact::text(text).into_owned()
}

/// Failed attempts are left out, since their "user" is whatever a stranger typed, and at times a password.
pub(super) fn ssh_login(message: &str) -> Option<Login> {
    let (method, rest) = message.strip_prefix("Accepted ")?.split_once(" for ")?;
    let (user, rest) = rest.split_once(" from ")?;
    let (address, _) = rest.split_once(" port ")?;
    Some(Login { user: clean(user), how: clean(&format!("ssh from {address} ({method})")) })
}

/// PAM also logs a session for each cron job, and for `su` and `runuser`. Only those of `login` are logins.
pub(super) fn console_login(message: &str) -> Option<Login> {
    let rest = message.strip_prefix("pam_unix(login:session): session opened for user ")?;
    Some(Login { user: clean(rest.split(['(', ' ']).next()?), how: "console".to_owned() })
}

/// The form is `USER : [REFUSAL ;] [NAME=VALUE ;]... COMMAND=...`. What the other fields hold, such as the variables
/// under `ENV=`, is dropped.
pub(super) fn sudo_command(message: &str) -> Option<SudoCommand> {
    let (user, rest) = message.trim_start().split_once(" : ")?;
    let (fields, command) = rest.split_once("; COMMAND=")?;
    if user.contains(':') || fields.starts_with("(command continued)") {
        return None;
    }
    // sudo escapes neither the directory nor the arguments, so its user can make either look like further fields.
    let is_ambiguous = command.contains("; COMMAND=") || fields.matches("; USER=").count() > 1;
    let mut fields = fields.split(" ; ").map(str::trim).peekable();
    let refusal = fields.next_if(|field| !field.contains('=')).filter(|refusal| !refusal.is_empty());
    let run_as = if is_ambiguous { AMBIGUOUS_USER } else { fields.find_map(|field| field.strip_prefix("USER="))? };
    // sudo writes a control character as `#` and three octal digits. White space must part the words for redaction.
    let command =
        ["#011", "#012", "#015", "#040"].iter().fold(command.to_owned(), |text, code| text.replace(code, " "));
    Some(SudoCommand {
        user: clean(user),
        run_as: clean(run_as),
        command: clean(&redact::stored_command(&Vec::from_iter(command.split_whitespace()).join(" "))),
        refusal: refusal.map(clean),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn only_a_login_that_succeeded_is_one() {
        let login =
            ssh_login("Accepted publickey for a.b from 2001:db8::1 port 50022 ssh2: ED25519 SHA256:abc").unwrap();
        assert_eq!((login.user.as_str(), login.how.as_str()), ("a.b", "ssh from 2001:db8::1 (publickey)"));
        assert_eq!(
            ssh_login("Invalid user Accepted password for root from 192.0.2.1 port 1 from 192.0.2.2 port 2"),
            None
        );
        assert_eq!(ssh_login("Accepted key ED25519 SHA256:abc found at /root/.ssh/authorized_keys:1"), None);
        for user in ["root(uid=0)", "root"] {
            let message = format!("pam_unix(login:session): session opened for user {user} by LOGIN(uid=0)");
            assert_eq!(console_login(&message).unwrap().user, "root");
        }
        assert_eq!(console_login("pam_unix(cron:session): session opened for user root(uid=0) by (uid=0)"), None);
    }

    #[test]
    fn a_refusal_is_kept_and_secrets_are_not() {
        let refused =
            sudo_command("  bob : user NOT in sudoers ; TTY=pts/0 ; PWD=/ ; USER=root ; COMMAND=/bin/id").unwrap();
        assert_eq!((refused.refusal.as_deref(), refused.command.as_str()), (Some("user NOT in sudoers"), "/bin/id"));
        for secret in [
            "ENV=KEY=hunter2 ; COMMAND=/bin/id",
            "COMMAND=/bin/mysql -phunter2",
            "COMMAND=/bin/sh -c 'a#012mysql -phunter2'",
        ] {
            let found = sudo_command(&format!("bob : PWD=/ ; USER=db ; {secret}")).unwrap();
            assert!(found.refusal.is_none() && !format!("{found:?}").contains("hunter2"), "{found:?}");
        }
        assert_eq!(sudo_command("bob : (command continued) x ; USER=root ; COMMAND=/bin/id"), None);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_argument_changes_who_ran_a_command_or_as_whom(words in "( ; | : |USER=x|COMMAND=|[a-z]){0,8}") {
            let found = sudo_command(&format!("   alice : TTY=pts/1 ; PWD=/ ; USER=db ; COMMAND=/bin/echo {words}")).unwrap();
            prop_assert_eq!((found.user.as_str(), found.refusal), ("alice", None));
            prop_assert!(["db", AMBIGUOUS_USER].contains(&found.run_as.as_str()) && found.command.starts_with("/bin/echo"));
        }

        #[test]
        fn no_directory_passes_for_another_command(directory in "( ; USER=x| ; COMMAND=/a|[a-z]){0,6}") {
            let Some(found) = sudo_command(&format!("alice : PWD=/{directory} ; USER=db ; COMMAND=/bin/id")) else {
                return Err(TestCaseError::fail("the command was not recorded"));
            };
            prop_assert!(found.run_as == AMBIGUOUS_USER || (found.run_as == "db" && found.command == "/bin/id"));
        }
    }
}
