//! The daemon's settings. Each is declared once, as a flag; its environment variable and config key follow from that.

mod default_paths;
mod file;
pub mod files;
mod fleet;
mod history;
mod input_paths;
mod nats;
pub mod redaction;
mod reload;
mod snap;
mod startup;

use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::error::ContextKind;
use clap::{ArgMatches, Args, CommandFactory, Parser, ValueEnum};
use tracing::Level;

pub use file::FileSettings;
pub use fleet::{FleetSettings, TlsSettings};
pub use history::HistorySettings;
pub use input_paths::InputPaths;
pub use reload::Reread;
pub use startup::{BadSetting, is_exposed};

use crate::config::{ConfigFile, Problem, canonical};
use crate::text::origin;

pub const DEFAULT_HELPER_SOCKET: &str = "/run/fleetmind-helper/socket";

#[derive(Args, Clone, Debug)]
pub struct Listen {
    /// Address to listen on
    #[arg(long, value_name = "IP", default_value_t = Ipv4Addr::LOCALHOST.into())]
    pub bind: IpAddr,
    /// Port to listen on; 0 takes a free one
    #[arg(long, value_name = "N", default_value_t = 8765)]
    pub port: u16,
}

#[derive(Args, Clone, Debug)]
pub struct Serving {
    /// Web origins that may call, beside this node's own
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = origin::parse_origin)]
    pub allow_origin: Vec<String>,
    /// Names that this node is reached by, beside its hostname
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = origin::parse_host)]
    pub allow_host: Vec<String>,
    /// error, warn, info or debug. The audit lines are always written
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub log_level: Level,
    /// Which tools to list; the others can still be called. A client's `?tools=` wins over it
    #[arg(long, value_name = "SET", default_value = "all", ignore_case = true)]
    pub tools: ToolSet,
    /// Whom to become when started as root; `root` opts out [default: fleetmind, else an id that no account has]
    #[arg(long, value_name = "NAME")]
    pub user: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum ToolSet {
    All,
    // This set has at most 20 tools, for a client that caps their number, or for a small model.
    Core,
}

#[derive(Args, Clone, Debug)]
#[command(mut_arg("no_local_handshakes", fleet::switch))]
pub struct Calls {
    /// Deadline of each tool call
    #[arg(long = "call-timeout-seconds", value_name = "SECONDS", default_value = "10", value_parser = parse_timeout)]
    pub call_timeout: Duration,
    /// Keep list_certificates from connecting to this host's TLS listeners
    #[arg(long)]
    pub no_local_handshakes: bool,
    /// Where the helper listens [default: /run/fleetmind-helper/socket]
    #[arg(long, value_name = "FILE")]
    helper_socket: Option<PathBuf>,
}

#[derive(Args, Clone, Debug)]
#[command(mut_arg("helper", fleet::switch))]
pub struct HelperSettings {
    /// Also start the helper, for firewall rules, disk health and profiles. It takes root
    #[arg(long)]
    pub helper: bool,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Global options")]
pub struct Directories {
    /// Where the token and the node's identity are kept [default: /var/lib/fleetmind for root, else ~/.local/state/fleetmind]
    #[arg(long, value_name = "DIR", global = true)]
    state_dir: Option<PathBuf>,
    /// Observe the host whose /proc, /sys, /etc, /run and /var are under DIR
    #[arg(long, value_name = "DIR", global = true)]
    pub host_root: Option<PathBuf>,
}

#[derive(Parser, Clone, Debug)]
#[command(no_binary_name = true, disable_help_flag = true)]
pub struct Settings {
    #[command(flatten)]
    pub listen: Listen,
    #[command(flatten)]
    pub serving: Serving,
    #[command(flatten)]
    pub calls: Calls,
    #[command(flatten)]
    pub directories: Directories,
    #[command(flatten)]
    pub fleet: FleetSettings,
    #[command(flatten)]
    pub tls: TlsSettings,
    #[command(flatten)]
    pub history: HistorySettings,
    #[command(flatten)]
    pub helper: HelperSettings,
    #[arg(skip)]
    pub config_file: ConfigFile,
    /// A key of the file that was left out, since this process cannot replace its variable.
    #[arg(skip)]
    pub unresolved: Option<Problem>,
    /// The flags that these settings were made from, wherever each was given.
    #[arg(skip)]
    words: Vec<OsString>,
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|seconds| (0.1..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| "write a number from 0.1 to 3600".to_owned())
}

/// The value of an environment variable. An empty one counts as unset.
pub fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

impl Settings {
    /// Loads the settings. The order of precedence is: flags, the environment, the snap's config, then the config file.
    pub fn load(command_line: &ArgMatches, config: Option<&Path>) -> Result<Self> {
        let (settings, problem) = Self::load_despite_file(command_line, config)?;
        problem.map_or(Ok(settings), |problem| Err(problem.into()))
    }

    /// Like [`Self::load`], but skips the config file's bad keys and returns the first problem. It is for the commands
    /// that report such problems.
    pub fn load_despite_file(command_line: &ArgMatches, config: Option<&Path>) -> Result<(Self, Option<Problem>)> {
        let named = config.map(Path::to_owned).or_else(|| variable("FLEETMIND_CONFIG").map(PathBuf::from));
        let mut config_file = ConfigFile::new(named, default_paths::config_file());
        let unread = |problem| FileSettings { problems: vec![problem], ..FileSettings::default() };
        let FileSettings { flags: mut in_file, labels, problems, unresolved } =
            config_file.read().map_or_else(unread, |root| FileSettings::read(&root));
        let mut in_snap = snap::read()?;

        let mut words = Vec::new();
        for flag in Self::command().get_arguments() {
            let Some(long) = flag.get_long() else { continue };
            let name = format!("FLEETMIND_{}", canonical(long).to_uppercase());
            let (origin, values) = if let Some(values) = typed(command_line, flag.get_id().as_str()) {
                (format!("--{long}"), values)
            } else if let Some(value) = variable(&name) {
                (name, vec![value])
            } else if let Some(values) = in_snap.remove(long) {
                (format!("the snap's {long}"), values)
            } else {
                words.extend(in_file.remove(&canonical(long)).unwrap_or_default());
                continue;
            };
            let flags = as_flags(long, &values).map_err(anyhow::Error::msg).context(origin)?;
            config_file.overrides.insert(canonical(long), flags.clone());
            words.extend(flags);
        }
        let mut settings = Self { config_file, unresolved: unresolved.into_iter().next(), ..Self::from_flags(&words)? };
        // The config's `labels` key, which belongs to the checks, also labels the node. Its entries go first so that
        // `label` overrides them: of two labels with the same key, the later wins.
        settings.fleet.label.splice(..0, labels);
        Ok((settings, problems.into_iter().next()))
    }

    pub fn from_flags<'a>(words: impl IntoIterator<Item = &'a OsString>) -> Result<Self> {
        let words: Vec<OsString> = words.into_iter().cloned().collect();
        let parsed = Self::try_parse_from(&words)?;
        let mut settings = Self { words, ..parsed };
        settings.fleet.join_url.retain(|url| !url.is_empty());
        // The default is worked out now because it depends on the user, and a server later switches to another user.
        settings.directories.state_dir = settings.directories.state_dir.or_else(default_paths::state_dir);
        Ok(settings)
    }

    /// Where others reach a daemon that listens at this address.
    pub fn own_url(&self, address: SocketAddr) -> String {
        self.fleet.advertise_url.clone().unwrap_or_else(|| format!("http://{address}"))
    }

    /// The MCP endpoint of a daemon at this address, for a client on the same machine.
    pub fn local_url(&self, mut address: SocketAddr) -> String {
        match address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
            _ => {}
        }
        format!("http{}://{address}/mcp", if self.tls.tls_cert.is_some() || self.tls.require_tls { "s" } else { "" })
    }

    /// Under a host root there is no default, since a helper describes the machine that it runs on.
    pub fn helper_socket(&self) -> Option<PathBuf> {
        let default = || self.directories.host_root.is_none().then(|| DEFAULT_HELPER_SOCKET.into());
        self.calls.helper_socket.clone().or_else(default)
    }

    pub fn state_dir(&self) -> Result<PathBuf> {
        self.directories.state_dir.clone().context("there is no home directory; pass --state-dir")
    }

    /// The state directory of the installed service, which is root's default. It is `None` unless this process runs as
    /// an ordinary user with that user's default state directory.
    pub fn state_dir_of_service(&self) -> Option<PathBuf> {
        let is_users_own =
            !rustix::process::geteuid().is_root() && self.directories.state_dir == default_paths::state_dir();
        is_users_own.then(|| default_paths::ROOTS_STATE_DIR.into())
    }
}

/// Writes each value as `--long=value`. It fails if the flag does not accept them.
fn as_flags(long: &str, values: &[OsString]) -> Result<Vec<OsString>, String> {
    let word = |value: &OsString| OsString::from_iter([format!("--{long}=").into(), value.clone()]);
    let words: Vec<OsString> = values.iter().map(word).collect();
    Settings::try_parse_from(&words).map_err(|error| one_line(&error))?;
    Ok(words)
}

/// The values typed for a flag, after the subcommand or else before it.
fn typed(matches: &ArgMatches, id: &str) -> Option<Vec<OsString>> {
    matches.subcommand().and_then(|(_, inner)| typed(inner, id)).or_else(|| {
        let values = matches.try_get_raw(id).ok()??;
        let was_typed = matches.value_source(id) == Some(clap::parser::ValueSource::CommandLine);
        was_typed.then(|| values.map(OsString::from).collect())
    })
}

/// clap's message and its tip on one line, without the usage that follows. The line is redacted, since clap quotes the
/// bad value and that may hold a password.
pub fn one_line(error: &clap::Error) -> String {
    let mut text = error.to_string();
    // clap splits `--nats-url` at commas. Redaction would not recognise a piece of a password, so the value is left out
    // altogether.
    if let Some((flag, value)) = error.get(ContextKind::InvalidArg).zip(error.get(ContextKind::InvalidValue))
        && flag.to_string().starts_with("--nats-url")
    {
        text = text.replacen(&format!(" '{value}'"), "", 1);
    }
    let text = crate::text::redact::text(&text);
    let is_footer = |part: &&str| part.starts_with("Usage:") || part.starts_with("For more information");
    let parts = text.trim_start_matches("error: ").split("\n\n").take_while(|part| !is_footer(part));
    parts.map(|part| part.split_whitespace().collect::<Vec<_>>().join(" ")).collect::<Vec<_>>().join("; ")
}
