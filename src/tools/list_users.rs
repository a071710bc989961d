use super::kit::{About, Column, Listing, NoArguments, TableTool, column};
use crate::answer::ToolError;
use crate::host::users::{self, Password, User};
use crate::host::{Host, logins};
use crate::platform::sources;
use crate::query::{Order, Plan};

pub struct ListUsers;

const FROM_SHADOW: [&str; 5] = ["locked", "expires_at", "password_empty", "password_changed_at", "password_expires_at"];

impl TableTool for ListUsers {
    const ABOUT: &'static About = &About {
        name: "list_users",
        title: "User accounts",
        description: "The accounts in /etc/passwd, latest login first. Use it to see who is in a group, or why \
            someone cannot log in.",
        source: &sources::ACCOUNTS,
        example: r#"{"where": ["groups = sudo"]}"#,
    };
    const ORDER: &'static [Order] = &[Order::Descending("last_login_at"), Order::Ascending("uid")];
    const IDENTITY: &'static [&'static str] = &["user", "uid"];
    type Request = NoArguments;
    type Row = User;

    fn columns() -> Vec<Column<User>> {
        vec![
            column("user", "", |user: &User| user.name.clone()).lean(),
            column("uid", "", |user: &User| user.uid).lean(),
            column("gid", "Of the primary group.", |user: &User| user.gid),
            column("groups", "The primary one first; its number if /etc/group has no name.", |user: &User| {
                user.groups.clone()
            })
            .lean(),
            column("shell", "", |user: &User| user.shell.clone()).lean(),
            column("home", "", |user: &User| user.home.clone()).lean(),
            column("locked", "No password logs it in. An SSH key still may.", |user: &User| {
                user.password.map(|password| password == Password::Locked)
            })
            .source(&sources::SHADOW)
            .lean(),
            column("expires_at", "When the account expires, if it ever does.", |user: &User| user.dates.expires_at)
                .source(&sources::SHADOW)
                .lean(),
            column("password_empty", "It needs no password, where PAM allows that.", |user: &User| {
                user.password.map(|password| password == Password::Empty)
            })
            .source(&sources::SHADOW),
            column("password_changed_at", "To the day.", |user: &User| user.dates.password_changed_at)
                .source(&sources::SHADOW),
            column("password_expires_at", "In 1970 if a change is forced at the next login.", |user: &User| {
                user.dates.password_expires_at
            })
            .source(&sources::SHADOW),
            column(
                "last_login_at",
                "The latest on record, if any is. SSH without a terminal, su and sudo often leave no record.",
                |user: &User| user.last_login_at,
            )
            .source(&sources::LOGINS)
            .lean(),
        ]
    }

    fn list(host: &Host, _: &NoArguments, plan: &Plan) -> Result<Listing<User>, ToolError> {
        let mut users = users::list(host);
        if users.is_empty() {
            return Ok(users.into());
        }
        if plan.uses("groups") {
            users::add_groups(host, &mut users);
        }
        if FROM_SHADOW.iter().any(|field| plan.uses(field)) {
            users::add_shadow(host, &mut users);
        }
        if plan.uses("last_login_at") {
            logins::add_last_logins(host, &mut users);
        }
        Ok(users.into())
    }
}
