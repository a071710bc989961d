//! Passwords that only the program's name gives away.

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Attached,
    /// Attached, or the next word.
    Either,
    /// As `Either`, but after a user's name and this character.
    AfterUser(char),
}

const MYSQL: &[&str] = &["mysql", "mysqldump", "mysqladmin", "mysqlcheck", "mysqlimport", "mariadb", "mariadb-dump"];
const CURL: &[&str] = &["curl"];

/// Programs that take a password after an option which means something else to other programs.
const PASSWORD_OPTIONS: [(&[&str], &str, Form); 11] = [
    (MYSQL, "-p", Form::Attached),
    (&["sshpass", "mongo", "mongosh", "mongodump", "mongorestore", "login"], "-p", Form::Either),
    (&["redis-cli", "valkey-cli", "redis-benchmark"], "-a", Form::Either),
    (&["ipmitool", "sqlcmd", "mosquitto_pub", "mosquitto_sub", "zip", "unzip"], "-P", Form::Either),
    (&["ldapsearch", "ldapadd", "ldapmodify", "ldapdelete", "ldapwhoami", "ldappasswd"], "-w", Form::Either),
    (&["snmpget", "snmpwalk", "snmpbulkwalk", "snmpset", "snmptrap"], "-c", Form::Either),
    (CURL, "-u", Form::AfterUser(':')),
    (CURL, "-U", Form::AfterUser(':')),
    (CURL, "--proxy-user", Form::AfterUser(':')),
    (&["curl", "etcdctl"], "--user", Form::AfterUser(':')),
    (&["smbclient", "rpcclient"], "-U", Form::AfterUser('%')),
];

/// Follows a command word by word. The program may come anywhere, as it does after sudo or `docker exec`.
#[derive(Default)]
pub(super) struct OptionScan {
    programs_seen: [bool; PASSWORD_OPTIONS.len()],
    value_is_next: Option<Form>,
    follows_long_option: bool,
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
            return after_user(form, 0).filter(|_| !word.starts_with("--"));
        }
        // `--name mongo` names no program.
        let is_value = std::mem::replace(
            &mut self.follows_long_option,
            word.starts_with("--") && word != "--" && !word.contains('='),
        );
        let program = word.rsplit('/').next().unwrap_or(word);
        for ((programs, option, form), seen) in PASSWORD_OPTIONS.iter().zip(&mut self.programs_seen) {
            if !word.starts_with('-') {
                *seen |= !is_value && programs.contains(&program);
            } else if *seen && (word == *option || (*programs == CURL && ends_cluster(word, option))) {
                self.value_is_next = Some(*form).filter(|form| *form != Form::Attached);
            } else if *seen && word.starts_with(option) && !word.starts_with("--user-") {
                return after_user(*form, option.len());
            }
        }
        None
    }
}

/// `-fsSu` ends in `-u`.
fn ends_cluster(word: &str, option: &str) -> bool {
    word[1..].bytes().all(|byte| byte.is_ascii_alphabetic()) && word.ends_with(&option[1..])
}
