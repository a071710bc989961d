//! What a DSN's parameters say of TLS and of the password, in the words of any common driver: Go's, the `mysql`
//! command's, Connector/J's, MariaDB's, .NET's, Python's, Prisma's, sqlx's and mysql_async's.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use crate::checks::kit::tls::{TlsFiles, Verify};

/// A parameter with one of these in its name is about TLS, so it is refused if it is not understood.
const TLS_WORDS: [&str; 12] = [
    "ssl",
    "tls",
    "cert",
    "trust",
    "keystore",
    "cipher",
    "encrypt",
    "verify",
    "crl",
    "roots",
    "x509",
    "securetransport",
];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Encryption {
    Never,
    #[default]
    IfOffered,
    Required,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Security {
    pub encryption: Encryption,
    pub verify: Verify,
    pub files: TlsFiles,
    pub allows_cleartext: bool,
    pub allows_key_retrieval: bool,
}

impl Default for Security {
    fn default() -> Self {
        let (encryption, files) = Default::default();
        Self { encryption, verify: Verify::Nothing, files, allows_cleartext: false, allows_key_retrieval: false }
    }
}

/// What one parameter asks for.
#[derive(Clone, Copy, PartialEq)]
enum TlsRequest {
    NoTls,
    /// Use TLS, and verify this far unless another parameter says otherwise.
    Tls(Verify),
    /// Use TLS, and verify this far or further.
    AtLeast(Verify),
    /// Verify no further than this. It says nothing of whether TLS is used.
    AtMost(Verify),
    FallBack,
    Nothing,
}

impl Security {
    /// `is_mariadb` says that the DSN is written for MariaDB's own driver, whose `useSSL` verifies.
    pub fn parse(query: &str, is_mariadb: bool) -> Result<Self, String> {
        let (mut security, mut requests) = (Self::default(), Vec::new());
        for (key, (name, value)) in parameters(query) {
            let request = security.take(&key, value, is_mariadb).map_err(|why| format!("{} {why}", shown(name)))?;
            requests.push(request);
        }
        if security.files.client_cert.is_some() != security.files.client_key.is_some() {
            return Err(
                "ssl-cert and ssl-key go together; the authority that signed the server's certificate is ssl-ca".into(),
            );
        }
        let (mut usual, mut least, mut most) = (None, None, Verify::ChainAndName);
        for request in &requests {
            match *request {
                TlsRequest::Tls(verify) => usual = usual.max(Some(verify)),
                TlsRequest::AtLeast(verify) => least = least.max(Some(verify)),
                TlsRequest::AtMost(verify) => most = most.min(verify),
                TlsRequest::NoTls | TlsRequest::FallBack | TlsRequest::Nothing => {}
            }
        }
        let (verify, is_off) = (usual.map(|usual| usual.min(most)).max(least), requests.contains(&TlsRequest::NoTls));
        if least > Some(most) || (is_off && verify.is_some()) {
            return Err("its parameters contradict each other on TLS; keep one, such as tls=true".into());
        }
        security.verify = verify.unwrap_or(Verify::Nothing);
        security.encryption = match verify {
            Some(_) if !requests.contains(&TlsRequest::FallBack) => Encryption::Required,
            _ if is_off => Encryption::Never,
            _ => Encryption::IfOffered,
        };
        Ok(security)
    }

    fn take(&mut self, key: &str, value: String, is_mariadb: bool) -> Result<TlsRequest, &'static str> {
        use Verify::{Chain, ChainAndName, Nothing};
        let word = normalised(&value);
        let flag = match word.as_str() {
            "true" | "1" | "yes" | "on" => Ok(true),
            "false" | "0" | "no" | "off" => Ok(false),
            _ => Err("is true or false"),
        };
        let either = |yes, no| flag.map(|flag| if flag { yes } else { no });
        let file = |place: &mut Option<String>, request| {
            *place = Some(value.clone());
            if value.is_empty() || flag.is_ok() { Err("is the path of a PEM file") } else { Ok(request) }
        };
        match key {
            "tls" | "ssl" | "sslmode" | "requiressl" => match word.as_str() {
                "disabled" | "disable" | "none" => Ok(TlsRequest::NoTls),
                "preferred" | "prefer" => Ok(TlsRequest::Nothing),
                "required" | "require" | "skipverify" | "trust" => Ok(TlsRequest::Tls(Nothing)),
                "verifyca" => Ok(TlsRequest::AtLeast(Chain)),
                "verifyidentity" | "verifyfull" => Ok(TlsRequest::AtLeast(ChainAndName)),
                _ => either(
                    TlsRequest::Tls(ChainAndName),
                    if key == "requiressl" { TlsRequest::Nothing } else { TlsRequest::NoTls },
                )
                .map_err(|_| "is true, false, skip-verify, preferred, required, verify_ca or verify_identity"),
            },
            "usessl" => either(TlsRequest::Tls(if is_mariadb { ChainAndName } else { Nothing }), TlsRequest::NoTls),
            "ssldisabled" | "skipssl" => either(TlsRequest::NoTls, TlsRequest::Nothing),
            "sslaccept" => match word.as_str() {
                "strict" => Ok(TlsRequest::AtLeast(ChainAndName)),
                "acceptinvalidcerts" => Ok(TlsRequest::Tls(Nothing)),
                _ => Err("is strict or accept_invalid_certs"),
            },
            "verifyservercertificate" | "verifyca" | "sslverifycert" => {
                either(TlsRequest::AtLeast(Chain), TlsRequest::AtMost(Nothing))
            }
            "verifyidentity" | "sslverifyidentity" | "sslcheckhostname" => {
                either(TlsRequest::AtLeast(ChainAndName), TlsRequest::AtMost(Chain))
            }
            "sslverifyservercert" | "rejectunauthorized" => {
                either(TlsRequest::AtLeast(ChainAndName), TlsRequest::AtMost(Nothing))
            }
            "trustservercertificate" => either(TlsRequest::AtMost(Nothing), TlsRequest::AtLeast(Chain)),
            "disablesslhostnameverification" => either(TlsRequest::AtMost(Chain), TlsRequest::Nothing),
            "allowfallbacktoplaintext" => either(TlsRequest::FallBack, TlsRequest::Nothing),
            "sslca" | "sslrootcert" | "serversslcert" | "cacertificatefile" => {
                file(&mut self.files.ca_cert, TlsRequest::AtLeast(Chain))
            }
            "sslcert" => file(&mut self.files.client_cert, TlsRequest::Tls(Nothing)),
            "sslkey" => file(&mut self.files.client_key, TlsRequest::Tls(Nothing)),
            "allowcleartextpasswords" | "enablecleartextplugin" => {
                self.allows_cleartext = flag?;
                Ok(TlsRequest::Nothing)
            }
            "allowpublickeyretrieval" | "getserverpublickey" => {
                self.allows_key_retrieval = flag?;
                Ok(TlsRequest::Nothing)
            }
            _ if key == "ca" || TLS_WORDS.iter().any(|word| key.contains(word)) => {
                Err("is not supported; TLS is set by tls or ssl-mode, ssl-ca, ssl-cert and ssl-key")
            }
            _ => Ok(TlsRequest::Nothing),
        }
    }
}

/// A query's parameters by normalised name, each with its name as written and its value. As in the drivers, the last
/// with one name counts.
pub fn parameters(query: &str) -> BTreeMap<String, (&str, String)> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().trim().to_owned();
    let pairs = query.split(['&', ';', '?']).map(|pair| pair.split_once('=').unwrap_or((pair, "true")));
    pairs.map(|(name, value)| (normalised(&decode(name)), (name, decode(value)))).collect()
}

/// Drivers differ in letter case, and in what they put between words.
fn normalised(text: &str) -> String {
    text.chars().filter(|letter| !"-_ +".contains(*letter)).flat_map(char::to_lowercase).collect()
}

/// The name for a message. Text that does not look like a parameter's name is not shown, since it may be a stray part
/// of a password.
fn shown(name: &str) -> &str {
    let is_name = name.len() <= 48 && name.bytes().all(|byte| byte.is_ascii_alphabetic() || b"-_.".contains(&byte));
    if is_name { name } else { "a parameter" }
}

#[cfg(test)]
mod tests {
    use Encryption::*;
    use Verify::*;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn each_drivers_words_are_honoured() {
        for (encryption, verify, queries) in [
            (
                IfOffered,
                Nothing,
                "parseTime=true tls=preferred ssl-mode=PREFERRED requireSSL=false verifyServerCertificate=false",
            ),
            (
                Never,
                Nothing,
                "tls=false useSSL=false&verifyServerCertificate=false SslMode=None ssl_disabled=True tls=true&tls=0",
            ),
            (
                Required,
                Nothing,
                "tls=skip-verify useSSL=true sslMode=trust sslaccept=accept_invalid_certs ssl-cert=c&ssl-key=k",
            ),
            (
                Required,
                Nothing,
                "require_ssl=true&verify_ca=false ssl=true&trustServerCertificate=true Ssl%20Mode=Required",
            ),
            (
                Required,
                Chain,
                "ssl-ca=/f ssl_ca=/f&ssl-mode=REQUIRED SslMode=VerifyCA useSSL=true&verifyServerCertificate=true",
            ),
            (
                Required,
                Chain,
                "require_ssl=true&verify_identity=false sslMode=verify-ca serverSslCert=/f tls=preferred&sslca=/f",
            ),
            (
                Required,
                ChainAndName,
                "tls=true tls=1 ssl sslaccept=strict sslMode=verify-full ssl_verify_identity=true a=b;tls=true",
            ),
            (
                Required,
                ChainAndName,
                "ssl-verify-server-cert require_ssl=true ssl-ca=/f&tls=true ssl-mode=VERIFY_IDENTITY",
            ),
            (IfOffered, ChainAndName, "tls=true&allowFallbackToPlaintext=true"),
        ] {
            for query in queries.split(' ') {
                let security = Security::parse(query, false).unwrap();
                assert_eq!((security.encryption, security.verify), (encryption, verify), "{query}");
            }
        }
        assert_eq!(Security::parse("useSsl=true", true).unwrap().verify, ChainAndName);
        assert_eq!(Security::parse("ssl-ca=%2FMy%20CA", false).unwrap().files.ca_cert.unwrap(), "/My CA");
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_with_its_cause() {
        for (query, cause) in [
            ("tls=custom", "tls is true, false"),
            (r#"ssl={"rejectUnauthorized":true}"#, "ssl is true, false"),
            ("useSSL=maybe", "useSSL is true or false"),
            ("trustCertificateKeyStoreUrl=file:/a", "trustCertificateKeyStoreUrl is not supported"),
            ("tls-version=TLSv1.3", "tls-version is not supported"),
            ("sslidentity=a.p12", "sslidentity is not supported"),
            ("ssl-ca=", "ssl-ca is the path"),
            ("sslcert=ca.pem", "is ssl-ca"),
            ("useSSL=false&sslMode=REQUIRED", "contradict"),
            ("tls=false&ssl-ca=/f", "contradict"),
            ("sslMode=VERIFY_IDENTITY&verifyServerCertificate=false", "contradict"),
        ] {
            assert!(Security::parse(query, false).unwrap_err().contains(cause), "{query}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_parameter_about_tls_is_ignored(name in "(use|require|enabled|x)?[-_]?(ssl|SSL|tls|Tls)[-_]?(mode|ca|crl|accept|[a-z]{0,3})") {
            prop_assert_ne!(Security::parse(&format!("a=b&{name}=true"), false), Ok(Security::default()));
        }
    }
}
