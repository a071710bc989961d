use crate::support::*;

const HASH: &str = "$6$pepper$Qm9vdHN0cmFwcGVk";

#[test]
fn accounts_agree_with_getent_id_passwd_and_chage() {
    let scratch = scratch();
    sh(&format!(
        "cp -a /etc {scratch}/etc; mount --bind {scratch}/etc /etc; mount -t tmpfs logs /var/log
        groupadd fm-staff; groupadd fm-audit
        useradd -M -G fm-staff,fm-audit -p '{HASH}' -e 2031-05-06 -s /bin/bash fm-open; chage -d 2024-02-29 -M 90 fm-open
        useradd -M -g fm-staff -G fm-staff -p '{HASH}' fm-locked; usermod -L -e 2001-01-01 fm-locked
        useradd -M fm-empty; passwd -d fm-empty; chage -d 0 fm-empty
        useradd -M -o -u 0 -g 0 fm-second-root"
    ));
    let result = call("list_users", all_fields());
    let accounts = sh("getent -s files passwd");
    assert_eq!(rows(&result).len(), accounts.lines().count());
    for account in accounts.lines() {
        let [name, _, uid, gid, _, home, shell] = account.split(':').collect::<Vec<_>>()[..] else {
            panic!("{account}")
        };
        let status = sh(&format!("passwd -S {name} | cut -d' ' -f2"));
        let ages = sh(&format!("chage -l {name}"));
        let date = |label: &str| match ages
            .lines()
            .find(|line| line.starts_with(label))
            .unwrap()
            .split_once(": ")
            .unwrap()
            .1
        {
            "never" => Value::Null,
            "password must be changed" if label == "Password expires" => json!("1970-01-01T00:00:00Z"),
            "password must be changed" => Value::Null,
            day => json!(sh(&format!("date -d '{day}' +%FT%TZ"))),
        };
        let expected = json!({
            "uid": uid.parse::<u32>().unwrap(), "gid": gid.parse::<u32>().unwrap(), "home": home, "shell": shell,
            "groups": sh(&format!("id -Gn {name}")).split(' ').collect::<Vec<_>>(),
            "locked": status == "L", "password_empty": status == "NP", "expires_at": date("Account expires"),
            "password_changed_at": date("Last password change"), "password_expires_at": date("Password expires"),
        });
        assert_fields(row(&result, "user", name), expected);
    }
    assert_fields(row(&result, "user", "fm-open"), json!({"locked": false, "expires_at": "2031-05-06T00:00:00Z"}));
    assert!(!result.to_string().contains("pepper"));
}
