//! The certificates and the TLS ports in nginx's config.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};

use super::config_files::{ConfigFiles, place};
use super::instances::{Process, with_configs};
use super::usage::{self, FORWARDS_CONNECTIONS, MAX_ENTRIES, Need, ServerName, Site, Usage, WANTS_PROXY_HEADER};
use crate::host::Host;
use crate::host::process::flag_value;

const USUAL: [&str; 4] = [
    "/etc/nginx/nginx.conf",
    "/usr/local/etc/nginx/nginx.conf",
    "/usr/local/nginx/conf/nginx.conf",
    "/usr/local/openresty/nginx/conf/nginx.conf",
];
const MAX_WORDS: usize = 64;
const MAX_NESTING: usize = 64;
/// A server presents at most one certificate for each kind of key.
const MAX_CERTIFICATES_OF_A_BLOCK: usize = 4;
const MAX_LISTENS_OF_A_SERVER: usize = 64;

#[derive(Debug, PartialEq)]
enum Statement {
    Directive(Vec<String>),
    Open(Vec<String>),
    Close,
}

#[derive(Default)]
struct Block {
    name: String,
    /// An entry is `None` if a variable chooses the file.
    certificates: Vec<Option<PathBuf>>,
    listens: Vec<Listen>,
    server_name: Option<String>,
    /// It has `ssl on`, which nginx took before version 1.25.
    is_tls: bool,
    /// The `server` blocks in it.
    servers: Vec<Block>,
}

struct Listen {
    socket: (IpAddr, u16),
    is_tls: bool,
    is_default: bool,
    wants_proxy_header: bool,
}

struct Parser<'p> {
    files: &'p ConfigFiles<'p>,
    /// Relative paths start from the main config's directory.
    directory: &'p Path,
    open: Vec<Block>,
    usage: Usage,
}

pub(super) fn usages(host: &Host, processes: &[Process]) -> Vec<Usage> {
    let named = |process: &Process| {
        let words = process.words();
        let prefix = flag_value(&words, &["-p"]).and_then(|prefix| process.path(host, prefix));
        match (flag_value(&words, &["-c"]), prefix) {
            (Some(config), Some(prefix)) => vec![prefix.join(config)],
            (Some(config), None) => process.path(host, config).into_iter().collect(),
            // A distribution's build has its config at a fixed path, whatever the prefix.
            (None, prefix) => {
                let config = prefix.map(|prefix| prefix.join("conf/nginx.conf"));
                config.into_iter().filter(|config| ConfigFiles::new(host).exists(config)).collect()
            }
        }
    };
    let instances = with_configs(host, processes, &["nginx", "openresty"], USUAL.map(PathBuf::from).into(), named);
    let read = |(process, config): (Option<&Process>, PathBuf)| {
        let (files, usage) = (ConfigFiles::new(host), Usage::of("nginx", process.map(|process| process.pid)));
        let mut parser =
            Parser { files: &files, directory: config.parent().unwrap_or(&config), open: Vec::new(), usage };
        parser.read(&config);
        Usage { lists_every_site: files.is_whole(), ..parser.usage }
    };
    instances.into_iter().map(read).collect()
}

impl Parser<'_> {
    fn read(&mut self, path: &Path) {
        self.files.read(path, |text| {
            each_statement(text, |line, statement| match statement {
                Statement::Directive(words) => self.directive(&words, path, line),
                Statement::Open(words) if self.open.len() < MAX_NESTING => {
                    self.open.push(Block { name: words.into_iter().next().unwrap_or_default(), ..Block::default() });
                }
                Statement::Open(_) => {}
                Statement::Close => self.close(),
            });
        });
    }

    fn directive(&mut self, words: &[String], path: &Path, line: usize) {
        let [name, first, rest @ ..] = words else { return };
        match (name.as_str(), self.open.last_mut()) {
            ("include", _) => self.files.matching(&self.directory.join(first)).iter().for_each(|path| self.read(path)),
            (
                "ssl_certificate" | "proxy_ssl_certificate" | "grpc_ssl_certificate" | "uwsgi_ssl_certificate",
                Some(block),
            ) => {
                let file = usage::file_in(self.directory, first);
                if name == "ssl_certificate" && block.certificates.len() < MAX_CERTIFICATES_OF_A_BLOCK {
                    block.certificates.push(file.clone());
                }
                if let Some(file) = file {
                    self.usage.refer(file, Some(place(path, line)), Need::Certificate);
                }
            }
            ("listen", Some(block)) if block.listens.len() < MAX_LISTENS_OF_A_SERVER => {
                let has = |flag: &str| rest.iter().any(|word| word == flag);
                let socket = usage::address_and_port(first).filter(|_| !has("quic") && !has("udp"));
                block.listens.extend(socket.map(|(address, port)| Listen {
                    socket: (address.unwrap_or(Ipv4Addr::UNSPECIFIED.into()), port),
                    is_tls: has("ssl"),
                    is_default: has("default_server") || has("default"),
                    wants_proxy_header: has("proxy_protocol"),
                }));
            }
            ("ssl", Some(block)) => block.is_tls = first == "on",
            ("server_name", Some(block)) if block.server_name.is_none() => {
                block.server_name = words[1..].iter().find_map(|name| usage::askable_name(name));
            }
            _ => {}
        }
    }

    fn close(&mut self) {
        let Some(block) = self.open.pop() else { return };
        match self.open.last_mut() {
            Some(parent) if block.name == "server" && parent.servers.len() < MAX_ENTRIES => parent.servers.push(block),
            Some(_) => {}
            None => self.usage.sites.extend(sites(&block).into_iter().take(MAX_ENTRIES - self.usage.sites.len())),
        }
    }
}

/// The sites of an `http`, `stream` or `mail` block.
fn sites(module: &Block) -> Vec<Site> {
    #[derive(Default)]
    struct Socket {
        is_tls: bool,
        wants_proxy_header: bool,
        /// The server that answers a client who names none.
        default_server: Option<usize>,
    }
    let listens = || {
        let servers = module.servers.iter().enumerate();
        servers.flat_map(|(index, server)| server.listens.iter().map(move |listen| (index, server, listen)))
    };
    // An option that one server gives a socket holds for all that share it.
    let mut sockets: HashMap<(IpAddr, u16), Socket> = HashMap::new();
    for (index, server, listen) in listens() {
        let socket = sockets.entry(listen.socket).or_default();
        socket.is_tls |= listen.is_tls || server.is_tls;
        socket.wants_proxy_header |= listen.wants_proxy_header;
        if listen.is_default || socket.default_server.is_none() {
            socket.default_server = Some(index);
        }
    }
    let site = |(index, server, listen): (usize, &Block, &Listen)| {
        let socket = sockets.get(&listen.socket).filter(|socket| socket.is_tls)?;
        let certificates = [server, module].into_iter().map(|block| &block.certificates).find(|all| !all.is_empty())?;
        let server_name = match &server.server_name {
            Some(name) => ServerName::Given(name.clone()),
            None => (socket.default_server == Some(index)).then_some(ServerName::None)?,
        };
        let obstacle = (module.name == "stream").then_some(FORWARDS_CONNECTIONS);
        Some(Site {
            address: Some(listen.socket.0),
            port: Some(listen.socket.1),
            server_name,
            certificates: certificates.iter().cloned().collect::<Option<_>>().unwrap_or_default(),
            obstacle: obstacle.or(socket.wants_proxy_header.then_some(WANTS_PROXY_HEADER)),
            ..Site::default()
        })
    };
    listens().filter_map(site).take(MAX_ENTRIES).collect()
}

/// Calls `each` with every statement, and the line on which it ends.
fn each_statement(text: &str, mut each: impl FnMut(usize, Statement)) {
    let (mut characters, mut line) = (text.chars(), 1);
    let (mut words, mut word, mut quote) = (Vec::<String>::new(), None::<String>, None);
    while let Some(character) = characters.next() {
        line += usize::from(character == '\n');
        words.truncate(MAX_WORDS);
        let is_in_variable = character == '{' && word.as_ref().is_some_and(|word| word.ends_with('$'));
        match character {
            '\\' => word
                .get_or_insert_default()
                .extend(characters.next().inspect(|next| line += usize::from(*next == '\n'))),
            _ if quote == Some(character) => quote = None,
            _ if quote.is_some() || is_in_variable => word.get_or_insert_default().push(character),
            '"' | '\'' if word.is_none() => (quote, word) = (Some(character), Some(String::new())),
            '#' if word.is_none() => line += usize::from(characters.any(|next| next == '\n')),
            '}' if word.is_none() => {
                words.clear();
                each(line, Statement::Close);
            }
            ';' | '{' => {
                words.extend(word.take());
                let words = std::mem::take(&mut words);
                if character == ';' {
                    each(line, Statement::Directive(words));
                } else if words.first().is_some_and(|name| name.ends_with("_by_lua_block")) {
                    line += skip_block(&mut characters);
                } else {
                    each(line, Statement::Open(words));
                }
            }
            _ if character.is_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(character),
        }
    }
}

/// Passes over a block of another language, whose quotes and comments are not nginx's. It returns the number of lines.
fn skip_block(characters: &mut std::str::Chars) -> usize {
    let (mut depth, mut lines) = (1, 0);
    while depth > 0 {
        match characters.next() {
            Some('{') => depth += 1,
            Some('}') => depth -= 1,
            Some('\n') => lines += 1,
            Some(_) => {}
            None => break,
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn statements(text: &str) -> Vec<(usize, Statement)> {
        let mut all = Vec::new();
        each_statement(text, |line, statement| all.push((line, statement)));
        all
    }

    fn words(line: &str) -> Vec<String> {
        line.split('|').map(str::to_owned).collect()
    }

    #[test]
    fn comments_variables_and_lua_do_not_end_a_block() {
        let text = "a { # b; }\r\n c ${d}e#f;\r\n content_by_lua_block { t = {} -- it's\r\n }\r\n g 'h; }';}";
        let expected = [
            (1, Statement::Open(words("a"))),
            (2, Statement::Directive(words("c|${d}e#f"))),
            (5, Statement::Directive(words("g|h; }"))),
            (5, Statement::Close),
        ];
        assert_eq!(statements(text), expected);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_quoted_word_may_hold_anything(value in "[ a-c;{}#'\"\\\\$]{0,12}") {
            let text = format!("key \"{}\";", value.replace('\\', "\\\\").replace('"', "\\\""));
            prop_assert_eq!(statements(&text), [(1, Statement::Directive(vec!["key".into(), value]))]);
        }
    }
}
