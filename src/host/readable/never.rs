//! The names of the files that are never read, whatever the config says.

use std::path::Path;

use super::places::{self, is_listed};

pub(super) const KERNEL_FILES: &str = "the files of /proc, /sys and /dev";
pub(super) const OWN_FILES: &str = "FleetMind's own config and state";
pub(super) const PRIVATE_KEYS: &str = "files with a private key";
pub(super) const CREDENTIALS: &str = "files that are made to hold credentials";
pub(super) const SCRIPTS_AMONG_LOGS: &str = "scripts that are named like logs, or lie among them,";
const SHADOW_FILES: &str = "shadow files";
const SECRET_LOGS: &str = "logs that record what was typed, or what a host was set up with,";

/// Files, and directories with all that is below them.
pub(super) const PLACES: [(&str, &str); 24] = [
    ("/proc", KERNEL_FILES),
    ("/sys", KERNEL_FILES),
    ("/dev", KERNEL_FILES),
    ("/etc/fleetmind", OWN_FILES),
    ("/var/lib/fleetmind", OWN_FILES),
    ("/var/snap/fleetmind", OWN_FILES),
    ("/etc/shadow", SHADOW_FILES),
    ("/etc/gshadow", SHADOW_FILES),
    ("/var/log/audit", SECRET_LOGS),
    ("/var/log/sudo-io", SECRET_LOGS),
    ("/var/log/installer", SECRET_LOGS),
    ("/var/log/anaconda", SECRET_LOGS),
    ("/etc/ssl/private", PRIVATE_KEYS),
    ("/etc/pki/tls/private", PRIVATE_KEYS),
    ("/etc/letsencrypt/accounts", PRIVATE_KEYS),
    ("/etc/credstore", CREDENTIALS),
    ("/etc/credstore.encrypted", CREDENTIALS),
    ("/run/credentials", CREDENTIALS),
    ("/etc/apt/auth.conf", CREDENTIALS),
    ("/etc/apt/auth.conf.d", CREDENTIALS),
    ("/etc/kubernetes/admin.conf", CREDENTIALS),
    ("/etc/kubernetes/azure.json", CREDENTIALS),
    ("/etc/rancher/k3s/k3s.yaml", CREDENTIALS),
    ("/var/lib/cloud", CREDENTIALS),
];

const CREDENTIAL_DIRECTORIES: &str = ".aws .azure .docker .gnupg .kube .oci .secrets .ssh credentials gcloud secrets";
/// The files in these are named after programs and PAM's stacks, such as `passwd` and `common-password`.
const NAMED_AFTER_PROGRAMS: [&str; 4] = ["/etc/pam.d", "/etc/apparmor.d", "/etc/logrotate.d", "/etc/authselect"];
/// Units, scripts and public keys hold no credentials by design, whatever they are called.
const HARMLESS_ENDINGS: &str = "mount path pub py service sh socket target timer";
/// A file with one of these endings is code, a certificate or a site's, and is no copy of another.
const OTHER_ENDINGS: &str = "cert cer crt csr css go html js load lua md pl rb rules sql ts com net io";
/// These say how a file is written or that it is a copy, and not what it holds.
const NEUTRAL_WORDS: &str = "asc backup bak bkp cfg cnf conf copy csv dat db der disabled dist dpkg file ini json new old org \
    orig original pem php properties rpmnew rpmorig rpmsave save swp tmp toml txt ucf xml yaml yml";

// A file is known by the last word of its name that is not neutral: `secrets` in `chap-secrets.dpkg-old`.
const SHADOW_WORDS: &str = "gshadow opasswd shadow smbpasswd";
const KEY_WORDS: &str = "jks kdbx key keyfile keyring keystore p12 pfx pk8 ppk privatekey privkey";
const CREDENTIAL_WORDS: &str = "apikey authinfo boto cookie cred credential credentials creds dockercfg \
    dockerconfigjson htdigest htpasswd keytab kubeconfig mylogin netrc npmrc pass passphrase passwd password passwords \
    pgpass psk pw pwd pwfile pypirc s3cfg s3fs secret secrets smbcredentials tfstate token tokens";
/// These give a file away wherever they stand in its name.
const TELLING_WORDS: &str = "htdigest htpasswd keytab kubeconfig netrc pgpass";

/// What sort of file this is, if it is one that is never read.
pub(super) fn by_name(path: &Path) -> Option<&'static str> {
    if let Some((_, what)) = PLACES.iter().find(|(place, _)| path.starts_with(place)) {
        return Some(what);
    }
    let below_logs = path.strip_prefix(places::LOG_DIRECTORY).map(Path::to_string_lossy).unwrap_or_default();
    if below_logs.starts_with("cloud-init") || below_logs.starts_with("btmp") {
        return Some(SECRET_LOGS);
    }
    // A log is named after its program, which may well be called `secrets`.
    if places::has_log_name(path) && !path.starts_with("/etc") {
        return None;
    }
    let mut directories = path.parent().into_iter().flatten();
    if directories.any(|name| is_listed(CREDENTIAL_DIRECTORIES, &name.to_string_lossy())) {
        return Some(CREDENTIALS);
    }
    let is_exempt = ["/etc/passwd", "/etc/passwd-"].iter().any(|accounts| path == Path::new(accounts))
        || NAMED_AFTER_PROGRAMS.iter().any(|directory| path.starts_with(directory));
    let name = places::file_name(path).to_ascii_lowercase();
    // A site's config is named after its domain, which may have any ending.
    let is_site = path.parent().is_some_and(|directory| places::file_name(directory).starts_with("sites-"));
    let original = original_of(&name).filter(|_| !is_site);
    if is_exempt { None } else { by_file_name(&name).or_else(|| by_file_name(original?)) }
}

/// People give a copy any ending, as in `sasl_passwd.pre-upgrade`.
fn original_of(name: &str) -> Option<&str> {
    let is_known = |ending: &str| [HARMLESS_ENDINGS, OTHER_ENDINGS].iter().any(|list| is_listed(list, ending));
    name.rsplit_once('.').filter(|(_, ending)| !is_known(ending)).map(|(stem, _)| stem)
}

fn by_file_name(name: &str) -> Option<&'static str> {
    if name.rsplit_once('.').is_some_and(|(_, ending)| is_listed(HARMLESS_ENDINGS, ending)) {
        return None;
    }
    // certbot numbers its files, as in `privkey3.pem`.
    let is_among = |list: &str, word: &str| {
        is_listed(list, word) || is_listed(list, word.trim_end_matches(|c: char| c.is_ascii_digit()))
    };
    let words = || name.split(|c: char| !c.is_ascii_alphanumeric());
    let is_neutral = |word: &str| word.bytes().all(|byte| byte.is_ascii_digit()) || is_listed(NEUTRAL_WORDS, word);
    let last = words().rfind(|word| !is_neutral(word)).unwrap_or_default();
    let is_ssh_key = ["id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"].iter().any(|start| name.starts_with(start));
    if is_among(SHADOW_WORDS, last) || name.starts_with("shadow.") || name.starts_with("gshadow.") {
        Some(SHADOW_FILES)
    } else if is_among(KEY_WORDS, last) || is_ssh_key {
        Some(PRIVATE_KEYS)
    } else if is_among(CREDENTIAL_WORDS, last)
        || words().any(|word| is_listed(TELLING_WORDS, word))
        || name.starts_with(".my.cnf")
        || (name.starts_with('.') && last == "history")
    {
        Some(CREDENTIALS)
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secret_files_and_their_copies_are_known() {
        let paths = "/etc/shadow- /etc/shadow.org /var/backups/gshadow.bak /etc/security/opasswd /etc/nginx/.htpasswd \
            /etc/nginx/htpasswd.users /srv/a/.pgpass /srv/a/.netrc~ /etc/krb5.keytab /etc/ssh/ssh_host_rsa_key \
            /etc/ssl/site.KEY /etc/etcd/server-key.pem /etc/letsencrypt/archive/a/privkey3.pem /opt/id_ed25519 \
            /etc/ppp/chap-secrets.dpkg-old /etc/ipsec.secrets /etc/postfix/sasl_passwd /etc/passwd-s3fs /etc/a/b.p12 \
            /srv/a/.aws/config /srv/a/.kube/config /etc/ceph/ceph.client.admin.keyring /srv/a/.erlang.cookie \
            /var/log/audit/audit.log.1 /var/log/cloud-init-output.log /var/log/btmp.1 /var/log/sudo-io/00/log \
            /etc/fleetmind/environment /proc/1/environ /dev/shm/a.log /etc/a/secrets/db /srv/a/.bash_history \
            /etc/postfix/sasl_passwd.pre-upgrade /etc/ppp/chap-secrets_original /etc/restic/password.bkp";
        for path in paths.split_whitespace() {
            assert!(by_name(Path::new(path)).is_some(), "{path}");
        }
    }

    #[test]
    fn everyday_files_with_like_names_are_not() {
        let paths = "/etc/passwd /etc/pam.d/common-password /etc/pam.d/passwd /etc/logrotate.d/btmp /etc/login.defs \
            /etc/ssh/ssh_host_rsa_key.pub /etc/ssh/sshd_config /usr/lib/systemd/system/shadow.service /etc/hosts \
            /etc/security/pwquality.conf /etc/default/keyboard /etc/keystone/keystone.conf /var/log/auth.log \
            /var/log/pods/a_b_c/secrets/0.log /var/log/shop/token.log.2.gz /opt/a/rotate-keys.sh /devices/a /system \
            /etc/nginx/sites-available/token.dev";
        for path in paths.split_whitespace() {
            assert_eq!(by_name(Path::new(path)), None, "{path}");
        }
    }
}
