//! Web origins and host names, each in one spelling.

use url::Url;

/// An origin as a browser writes it: lower case, with no default port and no path.
pub fn parse_origin(text: &str) -> Result<String, String> {
    let url = Url::parse(text.trim()).ok().filter(|url| url.has_host() && matches!(url.path(), "" | "/"));
    let url = url.ok_or("write a scheme and a host, such as https://console.example.org")?;
    Ok(format!("{}://{}", url.scheme(), url.authority()))
}

/// A host's name in lower case, without its port or a final dot.
pub fn parse_host(text: &str) -> Result<String, String> {
    let url = authority(text.trim()).filter(|_| !text.contains('*'));
    let name = url.as_ref().and_then(Url::host_str).ok_or("write a host name, such as node1.example.org")?;
    Ok(name.trim_end_matches('.').to_owned())
}

/// Parses `host` or `host:port`, and refuses anything more.
pub fn authority(text: &str) -> Option<Url> {
    Url::parse(&format!("http://{text}")).ok().filter(|_| !text.contains(['/', '@', '?', '#']))
}
