//! Web origins and host names, each in one spelling.

use url::Url;

/// An origin as a browser writes it: lower case, with no default port and no path.
pub fn parse_origin(text: &str) -> Result<String, String> {
    let url = Url::parse(text.trim()).ok().filter(|url| url.has_host() && matches!(url.path(), "" | "/"));
    let url = url.ok_or("write a scheme and a host, such as https://console.example.org")?;
    Ok(format!("{}://{}", url.scheme(), url.authority()))
}

/// The name alone; a port is ignored.
pub fn parse_host(text: &str) -> Result<String, String> {
    let url = authority(text.trim()).filter(|_| !text.contains('*'));
    let name = url.as_ref().and_then(Url::host_str).ok_or("write a host name, such as node1.example.org")?;
    Ok(name.trim_end_matches('.').to_owned())
}

pub fn authority(text: &str) -> Option<Url> {
    Url::parse(&format!("http://{text}")).ok().filter(|_| !text.contains(['/', '@', '?', '#']))
}
