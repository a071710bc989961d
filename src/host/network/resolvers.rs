//! Where names are looked up. No server is asked.

use schemars::JsonSchema;
use serde::Serialize;

use crate::host::Host;

/// systemd-resolved listens on these addresses, and forwards queries.
const STUBS: [&str; 2] = ["127.0.0.53", "127.0.0.54"];

#[derive(Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Resolvers {
    /// From /etc/resolv.conf. libc asks only the first three, or localhost if there are none.
    pub resolvers: Option<Vec<String>>,
    /// The servers that systemd-resolved asks, if it is the resolver.
    pub upstream_resolvers: Option<Vec<String>>,
    pub search_domains: Option<Vec<String>>,
    pub resolver_options: Option<Vec<String>>,
}

pub fn resolvers(host: &Host) -> Resolvers {
    let read = |what, path| host.known(what, host.text(path)).map(|text| parse(&text));
    let own = read("resolvers", "etc/resolv.conf").unwrap_or_default();
    let is_stub = own.resolvers.iter().flatten().any(|server| STUBS.contains(&server.as_str()));
    let upstream = is_stub.then(|| read("upstream_resolvers", "run/systemd/resolve/resolv.conf")?.resolvers);
    Resolvers { upstream_resolvers: upstream.flatten(), ..own }
}

fn parse(text: &str) -> Resolvers {
    let mut found = Resolvers { resolvers: Some(Vec::new()), ..Resolvers::default() };
    // A keyword counts only at the very start of its line.
    for (keyword, rest) in text.lines().filter_map(|line| line.split_once([' ', '\t'])) {
        let words = rest.split_whitespace().take_while(|word| !word.starts_with(['#', ';'])).map(str::to_owned);
        match keyword {
            "nameserver" => found.resolvers.get_or_insert_default().extend(words.take(1)),
            "search" | "domain" => found.search_domains = Some(words.collect()),
            "options" => found.resolver_options.get_or_insert_default().extend(words),
            _ => {}
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_search_list_counts_and_comments_do_not() {
        let found = parse(
            "#nameserver 1.1.1.1\ndomain old\nnameserver\t::1 # a\n nameserver 2.2.2.2\nsearch a b\noptions rotate",
        );
        let words = |words: &[&str]| Some(words.iter().map(|word| (*word).to_owned()).collect::<Vec<_>>());
        assert_eq!((found.resolvers, found.search_domains), (words(&["::1"]), words(&["a", "b"])));
        assert_eq!(found.resolver_options, words(&["rotate"]));
    }
}
