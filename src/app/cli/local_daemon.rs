//! Finds this host's daemon. Only a daemon is in the fleet, so another process asks the fleet through it, or says which
//! nodes it could not ask.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::remote::{self, Daemon, Proof};
use crate::answer::Gap;
use crate::config::settings::{InputPaths, Settings};
use crate::fleet::stored_nodes::StoredNode;
use crate::fleet::{EVERY_OTHER_NODE, Fleet};
use crate::platform::token::FoundToken;
use crate::tools::{self, Reach};

const TIMEOUT: Duration = Duration::from_secs(5);
/// A daemon that is known to run may first have to derive its keys.
const TIMEOUT_WITH_HANDSHAKE: Duration = Duration::from_secs(30);
const MAX_DIALLED: usize = 8;
const MAX_NAMED: usize = 20;

/// Whether a call reaches beyond this host. `node` is the call's argument of that name.
pub fn needs_the_fleet(tool: &str, node: &Value) -> bool {
    let names_a_node = !node.is_null() && node != "";
    tools::find(tools::registry(), tool).is_ok_and(|tool| names_a_node || tool.reach() != Reach::ThisHost)
}

pub struct LocalDaemon {
    settings: Settings,
    /// Where the host's service keeps its state, if this process uses another directory.
    service_state_dir: Option<PathBuf>,
    last_used: RefCell<Option<Rc<Daemon>>>,
}

impl LocalDaemon {
    pub fn new(settings: &Settings) -> Self {
        Self {
            settings: settings.clone(),
            service_state_dir: settings.state_dir_of_service(),
            last_used: RefCell::default(),
        }
    }

    /// The daemon to ask through. If there should be one and it cannot be asked, `own` gets a gap that says why.
    pub async fn find(&self, own: &Fleet) -> Option<Rc<Daemon>> {
        let last_used = self.last_used.take();
        let found = match last_used {
            Some(daemon) if daemon.get("healthz", TIMEOUT).await.is_ok() => Ok(Some(daemon)),
            _ => self.search(false).await.map(|daemon| daemon.map(Rc::new)),
        };
        let fix = "ask a node with `fleetmind call --url` or `fleetmind mcp --url`; for this host's service, use sudo";
        own.set_daemon_gap(found.as_ref().err().map(|why| Gap::failed(EVERY_OTHER_NODE, format!("{why:#}"), fix)));
        let daemon = found.ok().flatten();
        self.last_used.replace(daemon.clone());
        daemon
    }

    /// This host's daemon, whether or not it is in a fleet.
    pub async fn find_any(&self) -> Result<Daemon> {
        let fix = "name a node with --url; for this host's service, use sudo";
        let found = self.search(true).await.map_err(|why| anyhow!("{why:#}; {fix}"))?;
        found.with_context(|| format!("no daemon runs on this host; {fix}"))
    }

    /// Returns `None` if there is no sign of a fleet, so that this host is all there is to ask.
    async fn search(&self, takes_lone_daemon: bool) -> Result<Option<Daemon>> {
        let (settings, service_state_dir) = (self.settings.clone(), self.service_state_dir.clone());
        let read = tokio::task::spawn_blocking(move || DiskState {
            nodes: settings.state_dir().map_or(Ok(Vec::new()), |directory| StoredNode::all_in(&directory)),
            token: remote::find_token(&settings),
            input_paths: InputPaths::of(&settings),
            service_state_dir: service_state_dir.filter(|directory| directory.exists()),
        });
        let read = tokio::time::timeout(TIMEOUT, read).await.context("the state directory does not answer")?;
        let DiskState { nodes, token, input_paths, service_state_dir } = read?;
        let stored = nodes.as_deref().unwrap_or_default();
        let peers: BTreeSet<&str> = stored.iter().flat_map(StoredNode::peers).collect();
        let urls = stored.iter().filter_map(|node| remote::parse_url(&node.advertise_url).ok()).take(MAX_DIALLED);
        let urls = join_all(urls.chain([remote::own_url(&self.settings)?]).map(if_running)).await;
        let running: Vec<Url> = urls.into_iter().flatten().collect();
        let why = match (running.first(), service_state_dir) {
            (Some(url), _) => match dial(&running, token, &input_paths, takes_lone_daemon).await {
                Ok(daemon) => return Ok(daemon),
                Err(error) => error.context(format!("the daemon at {url} cannot be asked")),
            },
            (None, _) if !peers.is_empty() => anyhow!("this host's daemon, which is in their fleet, does not answer"),
            (None, Some(directory)) => {
                anyhow!("only root can see whether the service of {} is in a fleet", directory.display())
            }
            (None, None) => return nodes.map(|_| None).context("cannot see whether this host's daemon is in a fleet"),
        };
        Err(if peers.is_empty() { why } else { why.context(format!("not asked: {}", name_list(&peers))) })
    }
}

/// What a search reads from the disk, on a thread that may block.
struct DiskState {
    nodes: std::io::Result<Vec<StoredNode>>,
    token: Result<FoundToken>,
    input_paths: InputPaths,
    service_state_dir: Option<PathBuf>,
}

fn name_list(names: &BTreeSet<&str>) -> String {
    let shown = Vec::from_iter(names.iter().take(MAX_NAMED).copied()).join(", ");
    if names.len() > MAX_NAMED { format!("{shown} and {} more", names.len() - MAX_NAMED) } else { shown }
}

/// Returns the URL if a daemon answers there. It sends no token, and so does not wait for keys to be derived.
async fn if_running(url: Url) -> Option<Url> {
    let health = format!("http://{}:{}/healthz", url.host_str()?, url.port_or_known_default()?);
    let client = awc::Client::builder().disable_redirects().timeout(TIMEOUT).finish();
    client.get(health).send().await.ok()?.status().is_success().then_some(url)
}

/// The reply to `GET /fleet/self`.
#[derive(Deserialize)]
struct DaemonInfo {
    in_fleet: bool,
    #[serde(rename = "subject")]
    input_paths: InputPaths,
}

/// The first daemon that is in a fleet and has the same config and host root as this process. It is `None` if no daemon
/// is in a fleet, unless a lone one will do.
async fn dial(
    urls: &[Url],
    found: Result<FoundToken>,
    own: &InputPaths,
    takes_lone_daemon: bool,
) -> Result<Option<Daemon>> {
    let Some(first) = urls.first() else { return Ok(None) };
    // This always uses TLS, since another program may have the port by now, or another machine the address.
    let with_token = Daemon::new(first.clone(), Proof::Token, found?).await?;
    let attempt = async |url: &Url| {
        let daemon = with_token.at(url.clone());
        let DaemonInfo { in_fleet, input_paths } =
            serde_json::from_slice(&daemon.get("fleet/self", TIMEOUT_WITH_HANDSHAKE).await?)?;
        match own.lacking_in(&input_paths) {
            _ if !in_fleet && !takes_lone_daemon => Ok(None),
            Some(lacking) => Err(anyhow!("it does not use {lacking}, as this command does")),
            None => Ok(Some(daemon)),
        }
    };
    let mut first_failure = None;
    for outcome in join_all(urls.iter().map(attempt)).await {
        match outcome {
            Ok(Some(daemon)) => return Ok(Some(daemon)),
            Ok(None) => {}
            Err(error) => first_failure = first_failure.or(Some(error)),
        }
    }
    first_failure.map_or(Ok(None), Err)
}
