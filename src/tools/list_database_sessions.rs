use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;

use super::kit::{self, About, Column, Context, Listing, TableTool, Uses, column, costly};
use crate::answer::{Failure, ToolError};
use crate::checks::{DatabaseSession as Row, SESSION_STATES};
use crate::host::Host;
use crate::platform::sources;
use crate::query::{Kind, Order, Plan};

pub struct ListDatabaseSessions;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// As findings name it. Default: all
    target: Option<String>,
}

pub struct Request {
    target: Option<String>,
    sessions: Vec<Row>,
}

impl kit::Request for Request {
    type Arguments = Arguments;

    fn parse(Arguments { target }: Arguments, _: Timestamp) -> Result<Self, ToolError> {
        Ok(Self { target, sessions: Vec::new() })
    }
}

impl TableTool for ListDatabaseSessions {
    const ABOUT: &'static About = &About {
        name: "list_database_sessions",
        title: "Database sessions",
        description: "Sessions of the configured PostgreSQL and MySQL servers, those that block others first.",
        source: &sources::DATABASE_SESSIONS,
        example: r#"{"where": ["state != idle"]}"#,
    };
    const ORDER: &'static [Order] = &[
        Order::Descending("blocks"),
        Order::Descending("waiting_seconds"),
        Order::Ranked("state", &["*", "idle"]),
        Order::Descending("transaction_seconds"),
    ];
    const IDENTITY: &'static [&'static str] = &["target", "session"];
    type Request = Request;
    type Row = Row;

    fn columns() -> Vec<Column<Row>> {
        vec![
            column("target", "", |s: &Row| s.target.clone()).lean(),
            column(
                "session",
                "The server's own id for it. 0 stands for PostgreSQL's prepared transactions.",
                |s: &Row| s.id,
            )
            .lean(),
            column("user", "", |s: &Row| s.user.clone()).lean(),
            column("application", "As the client names itself.", |s: &Row| s.application.clone()).lean(),
            column("client", "Its address or host name, or local.", |s: &Row| s.client.clone())
                .compared_as(Kind::SocketAddress)
                .lean(),
            column("client_port", "list_sockets finds the process by it, on the client's node.", |s: &Row| {
                s.client_port
            })
            .lean(),
            column("state", "blocked waits for a lock.", |s: &Row| s.state).one_of(&SESSION_STATES).lean(),
            column("waiting_for", "The lock, or else the server's word for what it is doing.", |s: &Row| {
                s.waiting_for.clone()
            })
            .lean(),
            column("waiting_seconds", "For the lock.", |s: &Row| s.waiting_seconds).lean(),
            column("blocked_by", "The sessions that hold the lock, or are ahead in its queue.", |s: &Row| {
                Some(s.blocked_by.clone()).filter(|sessions| !sessions.is_empty())
            })
            .lean(),
            column("root_session", "The one at the head of its chain, which waits for no other.", |s: &Row| s.root)
                .lean(),
            column("blocks", "How many sessions it is the root of, if any.", |s: &Row| {
                Some(s.blocks).filter(|count| *count > 0)
            })
            .lean(),
            column("transaction_seconds", "", |s: &Row| s.transaction_seconds).lean(),
            costly("statement", "The current or last one, with ? for each literal, and no comments.", |s: &Row, _| {
                s.statement()
            })
            .lean(),
            column("database", "", |s: &Row| s.database.clone()),
            column("state_seconds", "How long it has been idle, or in this statement.", |s: &Row| s.state_seconds),
        ]
    }

    async fn fetch(context: &Context<'_>, request: Request, _: Uses<'_>) -> Result<Request, Failure> {
        let (sessions, gaps) = context.checks().database_sessions(request.target.clone()).await?;
        context.note(gaps);
        Ok(Request { sessions, ..request })
    }

    fn list(_: &Host, request: &Request, _: &Plan) -> Result<Listing<Row>, ToolError> {
        Ok(request.sessions.clone().into())
    }
}
