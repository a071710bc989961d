//! The services whose configs name a certificate in a plain setting.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::config_files::ConfigFiles;
use super::instances::{Process, with_configs};
use super::settings::{Reader, Setting};
use super::usage::{self, Need, Site, Usage};
use crate::host::Host;
use crate::host::process::flag_value;

struct Service {
    name: &'static str,
    /// The usual configs, as patterns.
    configs: &'static [&'static str],
    /// The keys that name a certificate. The first is the one that it presents on the port of `port_key`.
    keys: &'static [&'static str],
    /// Its processes' names, if its arguments or its port matter.
    programs: &'static [&'static str],
    config_flags: &'static [&'static str],
    /// Where a relative path starts. If this is `None`, it starts beside the config.
    base: Option<&'static str>,
    /// A key may be given many times, and each value counts.
    repeats_keys: bool,
    /// The key of a port on which TLS starts at once.
    port_key: Option<&'static str>,
}

const fn service(name: &'static str, configs: &'static [&'static str], keys: &'static [&'static str]) -> Service {
    Service { name, configs, keys, programs: &[], config_flags: &[], base: None, repeats_keys: false, port_key: None }
}

/// Its value is a list of files, each with a key, certificates, or both.
const POSTFIX_CHAINS: &str = "smtpd_tls_chain_files";

const SERVICES: [Service; 17] = [
    Service {
        programs: &["mysqld", "mariadbd"],
        config_flags: &["--defaults-file"],
        base: Some("/var/lib/mysql"),
        ..service("mysql", &["/etc/my.cnf", "/etc/mysql/my.cnf"], &["ssl_cert", "admin_ssl_cert"])
    },
    service(
        "postfix",
        &["/etc/postfix/main.cf"],
        &["smtpd_tls_cert_file", "smtpd_tls_eccert_file", "smtp_tls_cert_file", POSTFIX_CHAINS],
    ),
    Service {
        programs: &["dovecot"],
        config_flags: &["-c"],
        ..service("dovecot", &["/etc/dovecot/dovecot.conf"], &["ssl_cert", "ssl_alt_cert", "ssl_server_cert_file"])
    },
    Service {
        programs: &["redis-server", "valkey-server", "redis-sentinel"],
        port_key: Some("tls_port"),
        base: Some("/var/lib/redis"),
        ..service(
            "redis",
            &["/etc/redis/*.conf", "/etc/redis.conf", "/etc/valkey/*.conf"],
            &["tls_cert_file", "tls_client_cert_file"],
        )
    },
    service("exim", &["/etc/exim/exim.conf"], &["tls_certificate"]),
    service("exim", &["/etc/exim4/exim4.conf.localmacros", "/etc/exim4/conf.d/main/00*"], &["main_tls_certificate"]),
    service(
        "slapd",
        &["/etc/ldap/slapd.d/cn=config.ldif", "/etc/openldap/slapd.d/cn=config.ldif"],
        &["olctlscertificatefile"],
    ),
    service("vsftpd", &["/etc/vsftpd.conf", "/etc/vsftpd/vsftpd.conf"], &["rsa_cert_file"]),
    service("pgbouncer", &["/etc/pgbouncer/pgbouncer.ini"], &["client_tls_cert_file", "server_tls_cert_file"]),
    service("mongod", &["/etc/mongod.conf"], &["certificatekeyfile", "pemkeyfile"]),
    service("rabbitmq", &["/etc/rabbitmq/rabbitmq.conf"], &["ssl_options.certfile", "management.ssl.certfile"]),
    service("grafana", &["/etc/grafana/grafana.ini"], &["cert_file"]),
    service("dockerd", &["/etc/docker/daemon.json"], &["tlscert"]),
    Service { repeats_keys: true, ..service("mosquitto", &["/etc/mosquitto/mosquitto.conf"], &["certfile"]) },
    Service {
        repeats_keys: true,
        ..service("lighttpd", &["/etc/lighttpd/lighttpd.conf", "/etc/lighttpd/conf-enabled/*.conf"], &["ssl.pemfile"])
    },
    service("stunnel", &["/etc/stunnel/*.conf"], &["cert"]),
    service("openvpn", &["/etc/openvpn/*.conf", "/etc/openvpn/server/*.conf", "/etc/openvpn/client/*.conf"], &["cert"]),
];

pub(super) fn usages(host: &Host, processes: &[Process]) -> Vec<Usage> {
    let of_service = |service: &'static Service| {
        let named = |process: &Process| {
            let in_flag = flag_value(&process.arguments, service.config_flags);
            // Redis takes its config as its first argument, which shows until it rewrites its title.
            let first = process
                .arguments
                .get(1)
                .map(String::as_str)
                .filter(|word| word.ends_with(".conf") && !word.starts_with('-'));
            in_flag.or(first).and_then(|config| process.path(host, config)).into_iter().collect()
        };
        let usual = ConfigFiles::new(host).all_matching(service.configs);
        let instances = with_configs(host, processes, service.programs, usual, named);
        instances.into_iter().map(move |(process, config)| usage(host, service, process, &config))
    };
    SERVICES.iter().flat_map(of_service).collect()
}

fn usage(host: &Host, service: &Service, process: Option<&Process>, config: &Path) -> Usage {
    let files = ConfigFiles::new(host);
    let keys: Vec<&str> = service.keys.iter().copied().chain(service.port_key).collect();
    let mut settings = Vec::new();
    Reader { files: &files, keys: &keys, joins_indented_lines: service.name == "postfix" }.read(config, &mut settings);
    // Only the last value of a key takes effect.
    let mut seen = HashSet::new();
    settings.reverse();
    settings.retain(|setting| seen.insert((setting.scope.clone(), setting.key.clone())) || service.repeats_keys);

    let mut usage = Usage::of(service.name, process.map(|process| process.pid));
    let directory = config.parent().unwrap_or(config);
    let paths = |setting: &Setting| -> Vec<PathBuf> {
        let value =
            setting.value.replace("${config_directory}", "/etc/postfix").replace("$config_directory", "/etc/postfix");
        let values =
            if setting.key == POSTFIX_CHAINS { value.split([',', ' ', '\t']).collect() } else { vec![&*value] };
        // Dovecot writes `<` before a file whose content is the value.
        let path = |value: &str| {
            usage::path_in(Some(service.base.map_or(directory, Path::new)), value.trim_start_matches(['<', ' ']))
        };
        values.into_iter().filter_map(path).take(16).collect()
    };
    for setting in settings.iter().filter(|setting| service.keys.contains(&setting.key.as_str())) {
        let need = if setting.key == POSTFIX_CHAINS { Need::File } else { Need::Certificate };
        // The service's real working directory may be another, so a relative path is only a guess.
        let need = if service.base.is_some() && !setting.value.starts_with('/') { Need::Nothing } else { need };
        paths(setting).into_iter().for_each(|path| usage.refer(path, Some(setting.place.clone()), need));
    }
    let of_key = |key: &str| settings.iter().find(|setting| setting.key == key);
    if let Some(port) = service.port_key.and_then(of_key).and_then(|setting| setting.value.parse().ok()) {
        let certificates = of_key(service.keys[0]).map(paths).unwrap_or_default();
        usage.sites.push(Site { port: Some(port), certificates, ..Site::default() });
    }
    usage
}
