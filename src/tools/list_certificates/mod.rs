mod rows;
mod trust;

use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::kit::{self, About, Column, Context, Listing, NoArguments, TableTool, Uses, column};
use crate::answer::{Failure, ToolError};
use crate::checks::{Served, served_certificates};
use crate::host::Host;
use crate::host::certificates::{self, Certificate, Survey};
use crate::platform::sources;
use crate::query::{Order, Plan};
use rows::{PROBLEMS, Row};

const TIME_FOR_HANDSHAKES: Duration = Duration::from_secs(4);

pub struct ListCertificates;

/// What was found, with the answer of each of its endpoints. It is empty until it has been fetched.
pub struct Found(Option<(Survey, Vec<Served>)>);

impl kit::Request for Found {
    type Arguments = NoArguments;

    fn parse(_: NoArguments, _: Timestamp) -> Result<Self, ToolError> {
        Ok(Self(None))
    }
}

impl TableTool for ListCertificates {
    const ABOUT: &'static About = &About {
        name: "list_certificates",
        title: "Certificates",
        description: "TLS certificates that services use, on disk and as this host's listeners serve them; problems first.",
        source: &sources::CERTIFICATES,
        example: r#"{"where": ["days_left < 30"], "fields": ["path", "listener", "names", "not_after", "used_by"]}"#,
    };
    const ORDER: &'static [Order] = &[Order::Ranked("problem", &PROBLEMS), Order::Ascending("days_left")];
    const IDENTITY: &'static [&'static str] = &["path", "listener", "server_name"];
    type Request = Found;
    type Row = Row;

    fn columns() -> Vec<Column<Row>> {
        fn of_leaf<T>(get: fn(&Certificate) -> T) -> impl Fn(&Row) -> Option<T> + Send + Sync {
            move |row| row.leaf.as_ref().map(get)
        }
        let unless_empty = |list: &Vec<String>| Some(list.clone()).filter(|list| !list.is_empty());
        vec![
            column("path", "A row is a file or a listener.", |r: &Row| r.path.clone()).lean(),
            column("listener", "Its address and port.", |r: &Row| r.listener.clone()).lean(),
            column("subject", "", of_leaf(|leaf| leaf.subject.clone())).lean(),
            column("names", "The host names and addresses that it is for.", move |r: &Row| {
                unless_empty(&r.leaf.as_ref()?.names)
            })
            .lean(),
            column("days_left", "Until it expires, or an issuer in its chain does.", |r: &Row| r.days_left).lean(),
            column("trusted", "Its chain is valid now, and leads to an authority that this host trusts.", |r: &Row| {
                r.trusted
            })
            .lean(),
            column("used_by", "The services that name or serve it.", move |r: &Row| unless_empty(&r.used_by)).lean(),
            column(
                "problem",
                "The first that applies. stale: a listener serves another certificate than its file holds.",
                |r: &Row| {
                    r.problems.iter().map(|(problem, _)| *problem).min().map(|problem| PROBLEMS[problem as usize])
                },
            )
            .one_of(&PROBLEMS)
            .lean(),
            column("detail", "Each problem, in words.", |r: &Row| {
                Some(r.problems.iter().map(|(_, words)| words.as_str()).collect::<Vec<_>>().join("; "))
                    .filter(|all| !all.is_empty())
            })
            .lean(),
            column("issuer", "", of_leaf(|leaf| leaf.issuer.clone())),
            column("not_before", "", of_leaf(|leaf| leaf.not_before)),
            column("not_after", "", of_leaf(|leaf| leaf.not_after)),
            column("why_untrusted", "", |r: &Row| r.why_untrusted.clone()),
            column("server_name", "The name that the listener was asked for.", |r: &Row| r.server_name.clone()),
            column("named_in", "The first few configs that name the file, each with its line.", move |r: &Row| {
                unless_empty(&r.named_in)
            }),
            column("fingerprint", "SHA-256, in hexadecimal.", of_leaf(Certificate::fingerprint)),
        ]
    }

    async fn fetch(context: &Context<'_>, _: Found, _: Uses<'_>) -> Result<Found, Failure> {
        let started = Instant::now();
        let survey = context.read(certificates::survey).await?;
        let handshakes: Vec<_> = survey.endpoints.iter().map(|endpoint| endpoint.handshake.clone()).collect();
        let time = TIME_FOR_HANDSHAKES.min(context.timeout.saturating_sub(started.elapsed()) / 2);
        let served = served_certificates(&handshakes, Instant::now() + time).await;
        Ok(Found(Some((survey, served))))
    }

    fn list(host: &Host, Found(found): &Found, _: &Plan) -> Result<Listing<Row>, ToolError> {
        Ok(found.as_ref().map(|(survey, served)| rows::all(host, survey, served)).unwrap_or_default().into())
    }
}
