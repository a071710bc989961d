//! Parses a MySQL DSN: Go's `user:password@tcp(host:port)/` and `user@unix(/path)/`, and
//! `mysql://user:password@host:port/`.

use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::checks::kit::Address;
use crate::checks::kit::mysql_client::security::{Security, parameters};

const MALFORMED: &str = "write USER:PASSWORD@tcp(HOST:PORT)/, USER@unix(PATH)/ or mysql://USER:PASSWORD@HOST:PORT/";

/// A database in it is passed over: nothing is read from one, and to enter it would need a wider grant.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Dsn {
    pub user: String,
    pub password: Option<String>,
    pub server: Server,
    #[serde(skip)]
    pub security: Security,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Server {
    Tcp(Address),
    Unix(PathBuf),
}

impl TryFrom<String> for Dsn {
    type Error = String;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let text = text.trim();
        let url = text.strip_prefix("mysql://").or(text.strip_prefix("mariadb://"));
        // A password may hold any character, so the last @ ends it.
        let (login, place) = url.unwrap_or(text).rsplit_once('@').ok_or(MALFORMED)?;
        let decode = |part: &str| {
            if url.is_some() { percent_decode_str(part).decode_utf8_lossy().into() } else { part.to_owned() }
        };
        let (user, password) = login.split_once(':').map_or((login, None), |(user, password)| (user, Some(password)));
        let (place, query) = place.split_once('?').unwrap_or((place, ""));
        // Two mistakes are refused: an unescaped @ in the parameters, and parameters with no ? before them. They would
        // be read as part of the password or as the database, and silently lost.
        let hides_query =
            url.is_some() && login.split_once('@').is_some_and(|(_, after)| after.contains('?') && after.contains('='));
        if hides_query || place.rsplit(')').next().is_some_and(|database| database.contains('=')) {
            return Err("parameters come after a ?, and an @ in one is written as %40".into());
        }
        let bracketed = |network: &str| Some(place.strip_prefix(network)?.strip_prefix('(')?.rsplit_once(')')?.0);
        let tcp = |address: &str| {
            Address::parse(address).map(|address| Server::Tcp(address.or_port(3306))).map_err(|_| MALFORMED)
        };
        let server = match (socket_in(query)?, bracketed("tcp"), bracketed("unix"), place.split('/').next()) {
            // As in the drivers, the host is then a mere placeholder.
            (Some(path), ..) => Server::Unix(path),
            (_, Some(address), ..) => tcp(address)?,
            (.., Some(path), _) => Server::Unix(path.into()),
            (.., Some(address)) if url.is_some() => tcp(address)?,
            (.., Some("" | "tcp")) if place.contains('/') => tcp("127.0.0.1")?,
            _ => return Err(MALFORMED.into()),
        };
        if let Some((name, protocol)) = parameters(query).get("protocol") {
            let fitting: &[&str] = if matches!(server, Server::Tcp(_)) { &["tcp"] } else { &["socket", "unix"] };
            if !fitting.contains(&protocol.to_lowercase().as_str()) {
                return Err(format!("{name} does not fit the address; for a socket, write socket=PATH"));
            }
        }
        let security = Security::parse(query, text.starts_with("mariadb://"))?;
        Ok(Self { user: decode(user), password: password.map(decode), server, security })
    }
}

/// The socket that a parameter names. Any other parameter that says where or as whom to log in is refused, since
/// ignoring it would check another server or account than the one meant.
fn socket_in(query: &str) -> Result<Option<PathBuf>, String> {
    let mut socket = None;
    for (key, (name, value)) in parameters(query) {
        match key.as_str() {
            "socket" | "unixsocket" | "socketpath" | "localsocket" | "mysqlsocket" => {
                // Some drivers put it in brackets, to save escaping its slashes.
                let path = value.strip_prefix('(').and_then(|path| path.strip_suffix(')')).unwrap_or(&value);
                if !path.starts_with('/') || socket.replace(PathBuf::from(path)).is_some() {
                    return Err(format!("{name} is the absolute path of the one socket"));
                }
            }
            "host" | "hostname" | "server" | "address" | "port" | "pipe" | "socketfactory" | "user" | "username"
            | "uid" | "password" | "passwd" | "pwd" | "readdefaultfile" | "optionfiles" => {
                return Err(format!("{name} is not supported as a parameter; {MALFORMED}"));
            }
            _ => {}
        }
    }
    Ok(socket)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn parse(text: &str) -> Result<Dsn, String> {
        Dsn::try_from(text.to_owned())
    }

    #[test]
    fn both_forms_mean_the_same() {
        let go = parse("me:p@ss/(w)@tcp([::1])/app?timeout=5s&tls=true").unwrap();
        assert_eq!(
            (go.password.as_deref(), &go.server),
            (Some("p@ss/(w)"), &Server::Tcp(Address::parse("[::1]:3306").unwrap()))
        );
        assert_eq!(parse("mysql://me:p%40ss%2F(w)@[::1]:3306?ssl-mode=VERIFY_IDENTITY"), Ok(go));
        assert_eq!(parse("me@unix(/run/my.sock)/").unwrap().server, Server::Unix("/run/my.sock".into()));
        assert_eq!(parse("me:p@ss"), Err(MALFORMED.into()));
        for lost in ["mysql://me@db/app&ssl=true", "me@tcp(db)/app;tls=true", "mysql://me:pw@db/?ssl-ca=/a@b"] {
            assert!(parse(lost).unwrap_err().starts_with("parameters come after"), "{lost}");
        }
    }

    #[test]
    fn a_parameter_that_names_the_server_or_the_login_is_followed_or_refused() {
        for text in [
            "mysql://me@localhost/app?socket=/run/my.sock",
            "mysql://me@localhost:3307?socket=(/run/my.sock)&protocol=SOCKET",
            "mysql://me@/app?unix_socket=%2Frun%2Fmy.sock",
            "mariadb://me@db/?localSocket=/run/my.sock&socketTimeout=5",
            "me@tcp(db)/?socketPath=/run/my.sock",
        ] {
            assert_eq!(parse(text).unwrap().server, Server::Unix("/run/my.sock".into()), "{text}");
        }
        assert_eq!(parse("mysql://me@db/?protocol=tcp&socketTimeout=5"), parse("me@tcp(db)/"));
        for (query, cause) in [
            ("socket=my.sock", "socket is the absolute path"),
            ("socket=/a&unix_socket=/b", "unix_socket is the absolute path"),
            ("socket=/a&protocol=tcp", "protocol does not fit"),
            ("protocol=socket", "protocol does not fit"),
            ("port=3307", "port is not supported"),
            ("Host=other", "Host is not supported"),
            ("password=marzipan", "password is not supported"),
        ] {
            assert!(parse(&format!("mysql://me@db/?{query}")).unwrap_err().starts_with(cause), "{query}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_password_is_taken_whole(password in "[ -~]{0,12}") {
            let dsn = parse(&format!("me:{password}@tcp(db:1)/")).unwrap();
            prop_assert_eq!((dsn.password, dsn.server), (Some(password), Server::Tcp(Address::parse("db:1").unwrap())));
        }
    }
}
