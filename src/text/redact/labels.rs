//! Finds secrets in free text by the name that comes before them, as in `password=SECRET`.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::names::{Secrecy, ends_in_secret, is_id_name, is_name_byte, secrecy, split_last_word};
use super::word_list::WordList;
use super::{Secrets, head, is_in_list, prose, redis, tail, tokens, values};

static TAKE_PASSWORDS: WordList = WordList::new(
    "mysqli_connect mysqli_real_connect real_connect mysql_connect oci_connect odbc_connect ldap_bind ftp_login \
     imap_open pgp_sym_encrypt pgp_sym_decrypt aes_encrypt aes_decrypt",
);

/// A run of letters, digits and `_-.`, in its text.
struct Label<'t> {
    text: &'t str,
    before: &'t str,
    name: &'t str,
    after: &'t str,
}

/// Finds the secrets that follow a name. To keep the cost linear, a value is judged by its start alone, and one that
/// was hidden is skipped.
pub(super) fn find(text: &str, secrets: &mut Secrets) {
    let bytes = text.as_bytes();
    let mut at = 0;
    while let Some(start) = (at..bytes.len()).find(|at| is_name_byte(bytes[*at])) {
        let end = (start..bytes.len()).find(|at| !is_name_byte(bytes[*at])).unwrap_or(bytes.len());
        let label = Label { text, before: &text[..start], name: &text[start..end], after: &text[end..] };
        redis::find(text, start..end, secrets);
        let secret = tokens::at(text, start..end).or_else(|| label.secret());
        at = secret.as_ref().map_or(end, |secret| secret.end.max(end));
        secrets.extend(secret);
    }
}

fn skip_blanks(text: &str) -> &str {
    text.trim_start_matches([' ', '\t'])
}

fn is_quoted(text: &str) -> bool {
    text.starts_with(['"', '\'']) || text.starts_with("\\\"")
}

impl Label<'_> {
    fn secret(&self) -> Option<Range<usize>> {
        if self.name.len() < 2 || self.name.starts_with(|c: char| c.is_ascii_digit()) && !self.before.ends_with('%') {
            return None;
        }
        let rest = skip_blanks(self.after.trim_start_matches(['\\', '"', '\'', ']']));
        match rest.bytes().next()? {
            b'=' => self.assigned(rest[1..].trim_start_matches('>')),
            b':' => match rest[1..].strip_prefix('=') {
                Some(value) => self.assigned(value),
                None => self.after_colon(&rest[1..]),
            },
            b'%' => self.percent_encoded(),
            b'>' if self.before.ends_with(['<', ':']) => self.in_element(&rest[1..]),
            b',' if is_quoted(self.after) => self.in_pair(skip_blanks(&rest[1..])),
            _ if is_quoted(self.after) => self.in_pair(rest),
            b'(' if self.takes_password() => Some(self.arguments(&rest[1..])),
            b'(' if is_quoted(&rest[1..]) && ends_in_secret(self.name) => self.value(&rest[1..]),
            _ if self.after.starts_with([' ', '\t']) => self.in_protocol(rest).or_else(|| self.in_sentence(rest)),
            _ => None,
        }
    }

    /// PHP's stack traces and databases' logs of statements show the arguments of these functions.
    fn takes_password(&self) -> bool {
        let is_constructor =
            self.name == "__construct" && ["PDO->", "mysqli->"].iter().any(|class| self.before.ends_with(class));
        (is_constructor || TAKE_PASSWORDS.has(self.name)) && head(self.after).contains('\'')
    }

    /// All but the first argument, which is a server or a column.
    fn arguments(&self, list: &str) -> Range<usize> {
        let others = head(list).split_once(',').map_or(list, |(first, _)| skip_blanks(&list[first.len() + 1..]));
        let line = self.until(others, &['\n']);
        line.start..self.text[line.clone()].rfind(')').map_or(line.end, |end| line.start + end)
    }

    /// Finds the password in FTP's `"PASS x"`, in RADIUS's `Login incorrect: [me/x]`, and in an element with attributes.
    fn in_protocol(&self, rest: &str) -> Option<Range<usize>> {
        let after = |sign: char| head(rest).find(sign).map(|at| &rest[at + 1..]);
        if self.name == "PASS" && self.before.ends_with(", \"") && !rest.starts_with('<') {
            Some(self.until(rest, &['"', '\n']))
        } else if self.name == "Login" && ["incorrect", "OK"].iter().any(|word| rest.starts_with(word)) {
            let login = after('[')?;
            let (user, _) = head(login).split_once('/').filter(|(user, _)| !user.contains([']', ' ']))?;
            Some(self.until(&login[user.len() + 1..], &[']', '\n']))
                .filter(|_| !login[user.len() + 1..].starts_with('<'))
        } else if self.before.ends_with(['<', ':'])
            && head(rest).split(' ').next()?.contains("=\"")
            && ends_in_secret(self.name)
        {
            self.in_element(after('>')?)
        } else {
            None
        }
    }

    /// The offset of `rest`, which must be a suffix of the text.
    fn offset(&self, rest: &str) -> usize {
        self.text.len() - rest.len()
    }

    fn whole(&self, value: &str) -> Range<usize> {
        values::at(self.text, self.offset(value))
    }

    fn until(&self, value: &str, ends: &[char]) -> Range<usize> {
        self.offset(value)..self.offset(value) + value.find(ends).unwrap_or(value.len())
    }

    fn value(&self, value: &str) -> Option<Range<usize>> {
        // A quoted value may have a prefix, as in Python's `b'...'`, and SQL's `N'...'` and `PASSWORD('...')`.
        let prefixes = ["b", "u", "N", "E", "PASSWORD(", "Some("];
        let unwrapped = prefixes.iter().find_map(|prefix| value.strip_prefix(prefix).filter(|rest| is_quoted(rest)));
        let value = unwrapped.unwrap_or(value);
        // What an object holds is judged by its own names.
        if ["{\"", "{\\\"", "{}", "[]", "{ "].iter().any(|start| value.starts_with(start)) {
            return None;
        }
        values::is_secret(self.name, values::first_in(value)).then(|| match value.strip_prefix('[') {
            Some(list) if is_quoted(list) => self.until(list, &[']', '\n']),
            _ => self.whole(value),
        })
    }

    fn is_header(&self) -> bool {
        let name = self.name.trim_start_matches("HTTP_");
        is_in_list("authorization proxy-authorization cookie set-cookie", name)
    }

    /// Finds the secret in `name=value`.
    fn assigned(&self, value: &str) -> Option<Range<usize>> {
        if secrecy(self.name) == Secrecy::None {
            return None;
        }
        // `password= next` has no value, but `password = value` has.
        let value = if self.after.starts_with("= ") { value } else { skip_blanks(value) };
        if self.is_header() {
            return self.header(value);
        }
        let is_in_query = self.before.ends_with(['?', '&']) && is_in_list("key sig signature", self.name);
        if is_in_query {
            return Some(self.whole(value));
        }
        if is_quoted(value) {
            return self.value(value);
        }
        let ends: &[char] = if self.after.starts_with('=') && self.before.ends_with(['"', '\'']) {
            // The quotes are around the name and the value together.
            &['"', '\'', '\n']
        } else if self.before.ends_with(';') && value.starts_with('{') {
            // In a connection string, braces quote a value.
            &['}', '\n']
        } else if self.before.ends_with(';') && head(value).contains(';') {
            // In a connection string, spaces are part of the value.
            &[';', '"', '\n']
        } else {
            return self.value(value);
        };
        values::is_secret(self.name, values::first_in(value)).then(|| self.until(value, ends))
    }

    /// Finds the secret in `name: value`. This takes care, since errors name their subject in that way too, and
    /// `name:value` may be a host and a port.
    fn after_colon(&self, rest: &str) -> Option<Range<usize>> {
        let secrecy = secrecy(self.name);
        if secrecy == Secrecy::None || rest.starts_with([':', '/']) || rest.starts_with("; ") {
            return None;
        }
        let value = skip_blanks(rest);
        if is_quoted(self.after) || (is_quoted(value) && !self.before.ends_with('/')) {
            // After `open '/run/password':` comes the error.
            let is_error = || {
                let mut words = head(value).split(' ');
                let is_sentence = words.next().is_some_and(prose::is_word) && words.next().is_some_and(prose::is_word);
                prose::continues_sentence(value) || (is_sentence && !ends_in_secret(self.name))
            };
            let is_about_file = !is_quoted(value) && (self.before.ends_with('/') || is_error());
            return if is_about_file { None } else { self.value(value) };
        }
        if prose::continues_sentence(value) || value.starts_with("(user ") || prose::is_cause(self.before, value) {
            return None;
        }
        if self.is_header() {
            return self.header(value);
        }
        let first = values::first_in(value);
        // OpenSSL writes `pass:PASSWORD`.
        let is_everyday_word = is_in_list("pass pwd", self.name) && rest.starts_with(' ');
        // Programs from Windows write options as `/Password:VALUE`.
        let is_option = self.before.ends_with(" /") || self.before == "/";
        let is_part_of_name = (self.before.ends_with(['/', ':']) && !is_option) || !ends_in_secret(self.name);
        // Tokens, keys and secrets are generated, so an ordinary word after such a name is prose.
        let is_issued = is_in_list("key token secret", split_last_word(self.name).1);
        let is_sentence = prose::is_word(first) && first.len() < 12 && value[first.len()..].starts_with(' ');
        let is_secret = match secrecy {
            _ if is_issued && is_sentence && rest.starts_with(' ') => false,
            Secrecy::Ambiguous if self.name.contains(['-', '_']) => values::looks_like_password(first),
            Secrecy::Ambiguous => values::looks_like_key(first),
            _ if self.before.ends_with(':') => values::looks_like_key(first),
            _ if is_everyday_word || is_part_of_name => values::looks_like_password(first),
            _ => true,
        };
        if is_secret && self.name.eq_ignore_ascii_case("passphrase") && prose::is_word(first) {
            return Some(self.until(value, &[',', '"', '\n']));
        }
        self.value(value).filter(|_| is_secret)
    }

    /// Finds the secret in an HTTP header's value, which is a scheme with its credential or a list of cookies.
    fn header(&self, value: &str) -> Option<Range<usize>> {
        if is_quoted(value) || prose::is_state(values::first_in(value)) {
            return self.value(value);
        }
        let first = self.whole(value);
        let scheme = self.text[first.clone()].trim_start_matches('[');
        let rest = &self.text[first.end..];
        if self.name.ends_with("ookie") && prose::is_word(scheme) {
            return None;
        }
        let is_scheme = scheme.len() <= 16 && scheme.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-');
        if is_in_list("digest oauth", scheme) {
            return Some(self.until(value, &['\'', '\n']));
        }
        if scheme.contains('=') || scheme.starts_with("AWS4") {
            return Some(self.until(value, &['"', '\'', '\n']));
        }
        if is_scheme && rest.starts_with(' ') {
            let credential = skip_blanks(rest);
            if values::is_reference(values::first_in(credential)) {
                return None;
            }
            return Some(first.start..self.whole(credential).end);
        }
        Some(first)
    }

    /// Finds the secret in `password%3Dvalue`, as in a URL inside another's query.
    fn percent_encoded(&self) -> Option<Range<usize>> {
        let value = ["%3D", "%3d", "%22%3A%22"].iter().find_map(|sign| self.after.strip_prefix(sign))?;
        let name = if self.before.ends_with('%') { self.name.get(2..)? } else { self.name };
        let ends = |at: &usize| {
            let rest = &value.as_bytes()[*at..];
            b" \n&\"".contains(&rest[0]) || rest.starts_with(b"%26") || rest.starts_with(b"%22")
        };
        let start = self.offset(value);
        (secrecy(name) == Secrecy::Secret).then(|| start..start + (0..value.len()).find(ends).unwrap_or(value.len()))
    }

    /// Finds the secret in `<password>value</password>`.
    fn in_element(&self, value: &str) -> Option<Range<usize>> {
        let (content, rest) = head(value).split_once('<').unwrap_or((head(value), "/"));
        let is_closed = rest.starts_with('/') && (!content.contains(' ') || value[content.len()..].starts_with('<'));
        (is_closed && values::is_secret(self.name, content)).then(|| self.until(value, &['<', '\n']))
    }

    /// Finds the secret in `"name": "DB_PASSWORD", "value": "..."` and `key="Password" value="..."`.
    fn in_pair(&self, rest: &str) -> Option<Range<usize>> {
        let signs = ['\\', '"', '\''];
        let rest = head(rest)
            .trim_start_matches(signs)
            .strip_prefix("value")
            .map(|after| &rest[head(rest).len() - after.trim_start_matches(signs).len()..])?;
        self.value(skip_blanks(rest.strip_prefix([':', '='])?))
    }

    /// Finds a secret that only a space parts from its name, as in SQL, a line of a config file, or a sentence.
    fn in_sentence(&self, rest: &str) -> Option<Range<usize>> {
        let is = |word: &str| self.name.eq_ignore_ascii_case(word);
        if is("password") || is("passphrase") {
            return self.after_the_word_password(rest);
        }
        if is("by") || is("as") {
            let mut earlier = tail(self.before).split_whitespace().rev().take(3);
            // Prose has "identified by its serial", in small letters and with no quotes.
            let is_sql = earlier.any(|word| word == "IDENTIFIED" || (word == "identified" && is_quoted(rest)));
            let is_keyword = || is_in_list("password random values", values::first_in(rest));
            return (is_sql && (is_quoted(rest) || !is_keyword())).then(|| self.whole(rest));
        }
        let is_secret = if is("bearer") {
            let value = values::first_in(rest);
            let is_sentence = prose::continues_sentence(rest)
                || is_in_list("token tokens", prose::trim_punctuation(value))
                || value.starts_with("realm=");
            !is_sentence
                && !values::is_reference(value)
                && (self.name == "Bearer" || values::looks_like_password(value))
        } else if is("basic") || is("plain") || is("xoauth2") {
            // HTTP and SASL send a login in base64, with these between its parts.
            let is_separator = |byte: &u8| b":\0\x01".contains(byte);
            let login = STANDARD.decode(prose::trim_punctuation(values::first_in(rest))).unwrap_or_default();
            login.iter().any(is_separator)
                && login.iter().all(|byte| (b' '..=b'~').contains(byte) || is_separator(byte))
        } else if self.name == "PASS" {
            // FTP and POP3 send it alone on a line. A test runner follows the word with a file.
            let is_sent = self.before.trim_end_matches([' ', '"']).ends_with([':', '>']);
            is_sent && !head(rest).trim_end().contains(' ') && !values::is_path(rest)
        } else if is("token") || is("secret") || is("key") {
            // Vault prints `Unseal Key 1: ...`.
            let value = rest.strip_prefix("is ").or_else(|| rest.get(1..)?.strip_prefix(": ")).unwrap_or(rest);
            let earlier = tail(self.before).split_whitespace().next_back().unwrap_or_default();
            let is_public =
                is("key") && !is_in_list("api secret access license unseal master encryption private", earlier);
            return (!is_public && values::looks_like_key(values::first_in(value))).then(|| self.whole(value));
        } else {
            // This hides `aws_secret_access_key VALUE`, but not "db_password is missing".
            let is_setting = self.name.contains('_') || is("requirepass") || is("masterauth");
            is_setting
                && !self.before.ends_with('/')
                && !self.name.starts_with('-')
                && !rest.starts_with('-')
                && ends_in_secret(self.name)
                && secrecy(self.name) == Secrecy::Secret
                && !prose::continues_sentence(rest)
                && (!prose::is_word(prose::trim_punctuation(values::first_in(rest))) || !self.name.contains('_'))
                && values::is_secret(self.name, values::first_in(rest))
        };
        is_secret.then(|| self.whole(rest))
    }

    fn after_the_word_password(&self, rest: &str) -> Option<Range<usize>> {
        if is_quoted(rest) || rest.starts_with("E'") {
            return self.value(rest);
        }
        // MySQL writes `SET PASSWORD FOR me = '...'`, and "password is generated for root@localhost: ...".
        let after = |sign: &str| head(rest).find(sign).map(|at| &rest[at + sign.len()..]);
        if rest.starts_with("FOR ") {
            return self.value(skip_blanks(after("=")?));
        }
        if rest.starts_with("is generated for ") {
            return after(": ").map(|value| self.until(value, &[' ', '\n']));
        }
        let links = ["is set to ", "set to ", "changed to ", "reset to ", "is: ", "is ", "was ", "to "];
        let of_user = || {
            let (user, _) = head(rest.strip_prefix("for ")?).split_once(": ")?;
            after(": ").filter(|_| user.split(' ').count() <= 3)
        };
        // A line of .netrc reads `login USER password SECRET`.
        if tail(self.before).split_whitespace().nth_back(1) == Some("login") && !prose::continues_sentence(rest) {
            return self.value(rest);
        }
        // A key may end the sentence, as in "use this password to log in: KEY".
        let at_end = head(rest).split_once(": ").filter(|(words, value)| {
            !is_id_name(words.rsplit(' ').next().unwrap_or(words)) && values::looks_like_key(value)
        });
        if at_end.is_some() {
            return after(": ").map(|value| self.whole(value));
        }
        let value = links.iter().find_map(|link| rest.strip_prefix(link)).or_else(of_user).unwrap_or(rest);
        values::looks_like_password(values::first_in(value)).then(|| self.whole(value))
    }
}
