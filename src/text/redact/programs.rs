//! Programs whose password can be found only by knowing the program, as in `mysql -pSECRET`.

use std::collections::HashMap;
use std::sync::LazyLock;

use Rule::{After, AfterComma, AfterUser, Attached, Last, LastWith, Login, Nth, Value};

/// Where a program takes its password. A text in a rule is a list with spaces between its items.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rule {
    /// `-pSECRET`, with no space. A word after a space is not the password.
    Attached(&'static str),
    /// `-a SECRET`, `-aSECRET` or `-a=SECRET`, for each of these options.
    Value(&'static str),
    /// As `Value`, but after a user's name and this character.
    AfterUser(&'static str, char),
    /// Percona's `h=host,p=SECRET,u=user`.
    AfterComma(&'static str),
    /// Oracle's `user/SECRET@database`, as any argument.
    Login,
    /// The argument that comes so many after one of these words, options aside.
    After(&'static str, u8),
    /// The nth of several arguments in a row that have no option between them.
    Nth(u8),
    /// The last argument, if one of these words came before.
    Last(&'static str),
    /// The last argument, if this letter is among the options.
    LastWith(char),
}

const SNMP: &[Rule] = &[Value("-c -A -X -3k -3K -3m -3M")];

/// A name that ends in `*` stands for all that start so.
const PROGRAMS: &[(&str, &[Rule])] = &[
    // Databases.
    ("mysqladmin mariadb-admin", &[Attached("-p"), After("password old-password", 1)]),
    ("mysql* mariadb* mariabackup xtrabackup innobackupex mycli singlestore memsql obclient", &[Attached("-p")]),
    ("mydumper myloader mytop innotop pt-* maxctrl", &[Value("-p"), AfterComma("p=")]),
    ("mongo* cqlsh cypher-shell cbq cbc couchbase-cli cbbackup* cbrestore cbimport cbexport cbstats", &[Value("-p")]),
    ("nodetool sstableloader", &[Value("-pw")]),
    ("dsbulk beeline sqlline hdbsql taos iotdb nzsql exaplus", &[Value("-pw -p")]),
    ("vsql admintools", &[Value("-w")]),
    ("gsql gs_dump gs_restore", &[Value("-W")]),
    ("orientdb-console", &[After("connect", 3)]),
    ("redis-* valkey-* keydb-* iredis", &[Value("-a"), Last("auth"), After("requirepass masterauth", 1)]),
    ("sqlcmd bcp osql tsql sqsh bsqldb freebcp fisql mssql-cli mssql-scripter", &[Value("-P -Z -z")]),
    ("isql iusql isql-fb isql-v isql-vt", &[Value("-P -p -pas"), Nth(3)]),
    ("gbak gfix gsec nbackup", &[Value("-pas -pa")]),
    ("sqlplus sqlcl sql rman exp imp expdp impdp sqlldr dgmgrl adrci tkprof loadjava ggsci", &[Login]),
    ("db2 clpplus", &[After("using", 1), Login]),
    ("memtier_benchmark", &[Value("-a")]),
    ("asadm asinfo aql asbackup asrestore", &[Value("-P")]),
    ("hdbuserstore", &[After("set", 4)]),
    ("influx", &[Value("-t -p")]),
    ("etcdctl", &[AfterUser("--user", ':'), AfterUser("add", ':')]),
    // Brokers and directories.
    ("rabbitmqctl", &[After("add_user change_password authenticate_user", 2)]),
    ("rabbitmqadmin", &[Value("-p")]),
    ("mosquitto_pub mosquitto_sub mosquitto_rr mosquitto_ctrl mqttx", &[Value("-P")]),
    ("mosquitto_passwd htpasswd", &[LastWith('b')]),
    ("ldappasswd", &[Value("-w -s -a")]),
    ("ldap* dsconf dsidm dsconfig", &[Value("-w")]),
    ("slappasswd", &[Value("-s")]),
    ("kadmin kadmin.local kdb5_util", &[Value("-w -pw -P")]),
    ("ipa-client-install ipa-join ipa-getkeytab", &[Value("-w")]),
    ("ipa-server-install ipa-replica-install", &[Value("-p -a -w")]),
    // Remote access and management.
    ("sshpass", &[Value("-p")]),
    ("plink pscp psftp putty", &[Value("-pw")]),
    ("rdesktop", &[Value("-p")]),
    ("xfreerdp wlfreerdp sdl-freerdp", &[Attached("/p: /gp: /pth:")]),
    ("x11vnc", &[After("-storepasswd", 1)]),
    ("teamviewer", &[After("passwd", 1)]),
    ("expect", &[After("send", 1)]),
    (
        "smbclient rpcclient smbget smbcacls smbcquotas smbtree net samba-tool winexe wmic",
        &[AfterUser("-U --user", '%')],
    ),
    ("wbinfo", &[AfterUser("-a -K --authenticate", '%')]),
    ("ipmitool", &[Value("-P -k -y"), After("password", 2)]),
    ("ipmi-* ipmipower ipmiconsole ipmimonitoring bmc-*", &[Value("-p -k")]),
    ("racadm ilorest redfishtool esxcli fence_* upscmd upsrw pcs", &[Value("-p")]),
    ("snmpget snmpgetnext snmpwalk snmpbulk* snmpset snmptrap snmpinform snmptable snmpstatus snmpdelta", SNMP),
    ("snmpdf snmpnetstat snmptest snmpusm snmpvacm net-snmp-create-v3-user", SNMP),
    ("radtest", &[Nth(2), Nth(5)]),
    ("radclient", &[Last("auth acct status coa disconnect")]),
    ("ss-server ss-local ss-redir ssserver sslocal", &[Value("-k")]),
    ("nmcli", &[After("password wifi-sec.psk 802-11-wireless-security.psk 802-1x.password", 1)]),
    ("ngrok", &[After("authtoken add-authtoken", 1)]),
    ("wpa_passphrase", &[Nth(2)]),
    // Monitoring plugins.
    ("check_snmp* check_ifstatus check_ifoperstatus check_hpjd", &[Value("-C -A -X")]),
    ("check_mysql* check_pgsql check_mssql* check_mongodb check_radius check_vmware*", &[Value("-p")]),
    ("check_ldap check_ldaps", &[Value("-P")]),
    ("check_http check_curl", &[AfterUser("-a -b", ':')]),
    ("check_nt", &[Value("-s")]),
    ("check_disk_smb", &[Value("-p")]),
    // Transfer and backup.
    ("curl", &[AfterUser("-u -U --user --proxy-user -E --cert", ':'), Value("-b")]),
    ("http https xh", &[AfterUser("-a", ':')]),
    ("ab", &[AfterUser("-A -P", ':')]),
    ("lftp", &[AfterUser("-u --user", ',')]),
    ("transmission-remote", &[AfterUser("-n", ':')]),
    ("ncftp*", &[Value("-p")]),
    ("swaks", &[Value("-ap")]),
    ("sendemail sendEmail", &[Value("-xp")]),
    ("mc mcli", &[After("set add", 4)]),
    ("rclone", &[After("obscure pass key secret_access_key", 1)]),
    ("kopia ossutil coscli", &[Value("-p -k")]),
    ("dsmadmc dsmc", &[Value("-pa -pas")]),
    ("swift", &[Value("-K")]),
    ("ctr", &[AfterUser("-u --user", ':')]),
    ("zip unzip zipcloak", &[Value("-P")]),
    ("7z 7za 7zr 7zz rar unrar", &[Attached("-p -hp")]),
    // Keys and accounts.
    ("openssl", &[Value("-k -K -hmac"), Last("passwd")]),
    ("ssh-keygen", &[Value("-N -P")]),
    ("pk12util", &[Value("-W -K")]),
    ("ccrypt ccencrypt ccdecrypt", &[Value("-K")]),
    ("useradd usermod groupadd groupmod veracrypt", &[Value("-p")]),
    ("grafana grafana-cli", &[After("reset-admin-password", 1)]),
    ("vault bao", &[After("unseal", 1)]),
    // The subcommand of docker, podman, helm, oc, az, cf and others.
    ("login", &[Value("-p")]),
];

type Rules = &'static [Rule];

struct Index {
    by_name: HashMap<&'static str, Rules>,
    by_start: Vec<(&'static str, Rules)>,
}

static INDEX: LazyLock<Index> = LazyLock::new(|| {
    let all = || PROGRAMS.iter().flat_map(|(names, rules)| names.split(' ').map(|name| (name, *rules)));
    let by_start = all().filter_map(|(name, rules)| Some((name.strip_suffix('*')?, rules))).collect();
    Index { by_name: all().collect(), by_start }
});

/// The rules of the program that this word names, with or without a directory, a version or an ending such as `.exe`.
pub(super) fn rules_of(word: &str) -> Option<Rules> {
    let file = word.rsplit('/').next()?;
    let endings = [".exe", ".bin", ".sh", ".pl", ".py"];
    let name = endings.iter().find_map(|ending| file.strip_suffix(ending)).unwrap_or(file);
    if !name.starts_with(|c: char| c.is_ascii_lowercase() || c == '7') || name.len() > 32 {
        return None;
    }
    let unversioned = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.' || c == '-');
    let by_version =
        || INDEX.by_name.get(unversioned).filter(|_| unversioned.len() < name.len() && unversioned != "login");
    let by_start = || {
        let (_, rules) = INDEX.by_start.iter().find(|(start, _)| name.starts_with(start))?;
        // `ldap_sync.py` is a site's own script, and `mongo.example.org` a host.
        Some(rules)
            .filter(|_| (file == name || name.starts_with("check_")) && !unversioned.contains(['.', ':', '[', '=']))
    };
    INDEX.by_name.get(name).or_else(by_version).or_else(by_start).copied()
}
