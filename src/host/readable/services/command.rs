//! The scripts that a command runs, and the files that its arguments name.

use std::path::{Path, PathBuf};

use super::super::places::{file_name, has_log_name, is_listed};

pub(super) const MAX_WORDS: usize = 256;
/// These run the first file that they are given. A version at the end of a name is ignored.
const INTERPRETERS: &str = "bash bun dash deno env flock ionice java ksh lua nice node nodejs nohup perl php python \
    ruby sh timeout zsh";
/// A file that is named beside one of these words is likely to be a bare secret, which redaction cannot tell.
const SECRET_WORDS: [&str; 8] = ["auth", "cookie", "cred", "key", "pass", "psk", "secret", "token"];

pub(super) fn speaks_of_secret(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    SECRET_WORDS.iter().any(|word| text.contains(word))
}

/// Splits a command as a shell would, and also the script that it gives to `sh -c`.
pub(super) fn words(command: &str) -> Vec<String> {
    let split = |text: &str| shlex::Shlex::new(text).take(MAX_WORDS).collect::<Vec<_>>();
    let mut words: Vec<String> = Vec::new();
    for word in split(command) {
        match &words[..] {
            [.., shell, option] if is_shell_script_option(shell, option) => words.extend(split(&word)),
            _ => words.push(word),
        }
    }
    words
}

fn is_shell_script_option(shell: &str, option: &str) -> bool {
    shell.ends_with("sh") && option.starts_with('-') && option.ends_with('c')
}

/// A word counts as a relative path only if it has a dot or a slash, as `app.py` has and `serve` has not.
fn path_of(word: &str, directory: Option<&Path>) -> Option<PathBuf> {
    let word = word.trim_end_matches(';');
    match word.starts_with('/') {
        true => Some(word.into()),
        false => Some(directory?.join(word)).filter(|_| word.contains(['.', '/']) && !word.starts_with('-')),
    }
}

/// The program, and if that is an interpreter, the script that it is given.
pub(super) fn scripts(words: &[String], directory: Option<&Path>) -> Vec<PathBuf> {
    let is_interpreter = |word: &str| {
        is_listed(INTERPRETERS, file_name(Path::new(word)).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
    };
    let mut scripts = Vec::new();
    for (index, word) in words.iter().enumerate() {
        let is_found_on_path = is_interpreter(word) && !word.contains('/');
        let path = path_of(word, directory).filter(|_| !word.contains('=') && !is_found_on_path);
        let is_last = !is_interpreter(word) && (index == 0 || path.is_some());
        scripts.extend(path);
        if is_last {
            break;
        }
    }
    scripts
}

/// The paths among the words, each alone or as the value in `--config=PATH` or `NAME=PATH`. What output is redirected
/// to counts only if it is a log, since it may as well be the dump of a database.
pub(super) fn paths(words: &[String], directory: Option<&Path>) -> Vec<PathBuf> {
    let previous_words = std::iter::once("").chain(words.iter().map(String::as_str));
    let named = previous_words.zip(words).filter_map(|(previous, word)| {
        if previous.ends_with('>') || word.contains('>') {
            return path_of(word.rsplit('>').next()?, directory).filter(|path| has_log_name(path));
        }
        let option = if previous.starts_with('-') && !previous.contains('=') { previous } else { "" };
        let (name, value) = word.split_once('=').unwrap_or((option, word));
        path_of(value.trim_start_matches("file:"), directory).filter(|_| !speaks_of_secret(name))
    });
    named.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(paths: Vec<PathBuf>) -> String {
        paths.iter().map(|path| path.to_str().unwrap()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn the_script_is_what_an_interpreter_runs_and_no_later_argument() {
        let scripts = |command| texts(scripts(&words(command), Some(Path::new("/srv"))));
        assert_eq!(scripts("/usr/bin/env A=/b python3.12 -u app.py /data/in"), "/usr/bin/env /srv/app.py");
        assert_eq!(scripts("/bin/sh -ec 'exec /opt/a/run /data/in'"), "/bin/sh /opt/a/run");
        assert_eq!(scripts("rsync /data/in /data/out"), "");
    }

    #[test]
    fn a_file_that_is_given_as_a_secret_is_passed_over() {
        let words = words("app --token-file /a --config=/b --password=/c -f /d DB_PASS_FILE=/e");
        assert_eq!(texts(paths(&words, None)), "/b /d");
    }

    #[test]
    fn of_what_output_goes_to_only_logs_count() {
        assert_eq!(texts(paths(&words("dump > /a.sql 2>>/b.log; pack >/c.tar 2> /d.err"), None)), "/b.log /d.err");
    }
}
