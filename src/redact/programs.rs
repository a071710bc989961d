//! Passwords that only the program's name gives away.

/// Programs that take a password after a short option, which means something else to other programs.
const PASSWORD_OPTIONS: [(&[&str], &str, Form); 9] = [
    (&["mysql", "mariadb"], "-p", Form::Attached),
    (&["sshpass", "mongo", "login"], "-p", Form::Either),
    (&["redis-cli", "valkey-cli", "redis-benchmark"], "-a", Form::Either),
    (&["ipmitool", "sqlcmd", "mosquitto_", "zip", "unzip"], "-P", Form::Either),
    (&["ldap"], "-w", Form::Either),
    (&["snmp"], "-c", Form::Either),
    (&["curl"], "-u", Form::AfterUser(':')),
    (&["curl", "etcdctl"], "--user", Form::AfterUser(':')),
    (&["smbclient", "rpcclient"], "-U", Form::AfterUser('%')),
];

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Attached,
    Either,
    AfterUser(char),
}

/// Follows a command word by word.
#[derive(Default)]
pub(super) struct OptionScan {
    programs_seen: [bool; PASSWORD_OPTIONS.len()],
    value_is_next: Option<Form>,
}

impl OptionScan {
    pub fn expects_value(&self) -> bool {
        self.value_is_next.is_some()
    }

    /// Where in this word a secret starts.
    pub fn secret_in(&mut self, word: &str) -> Option<usize> {
        let after_user = |form: Form, from: usize| match form {
            Form::AfterUser(separator) => word[from..].find(separator).map(|at| from + at + 1),
            _ => Some(from),
        };
        if let Some(form) = self.value_is_next.take() {
            return after_user(form, 0);
        }
        let program = word.rsplit('/').next().unwrap_or(word);
        for ((programs, option, form), seen) in PASSWORD_OPTIONS.iter().zip(&mut self.programs_seen) {
            if !word.starts_with('-') {
                *seen |= programs.iter().any(|name| program.starts_with(name));
            } else if *seen && word == *option {
                self.value_is_next = Some(*form).filter(|form| *form != Form::Attached);
            } else if *seen && word.starts_with(option) && !word.starts_with("--user-") {
                return after_user(*form, option.len());
            }
        }
        None
    }
}
