//! User names, from the host's /etc/passwd alone: a directory service may be the very thing that is down.

use std::collections::HashMap;

use super::Host;

impl Host<'_> {
    /// The account's name, or the number where it has none, as ps prints it.
    pub fn user_name(&self, uid: u32) -> String {
        let users = self.users.get_or_init(|| {
            let mut users = HashMap::new();
            let read = self.each_line("etc/passwd", |line| {
                let mut fields = line.split(':');
                if let (Some(name), Some(Ok(uid))) = (fields.next(), fields.nth(1).map(str::parse::<u32>))
                    && !name.starts_with('#')
                {
                    users.entry(uid).or_insert_with(|| name.to_owned());
                }
            });
            self.known("user names", read);
            users
        });
        users.get(&uid).cloned().unwrap_or_else(|| uid.to_string())
    }
}
