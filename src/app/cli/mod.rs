//! The command line. Each subcommand has a file.

mod bridge;
mod call;
mod certificate;
mod check;
mod check_reference;
mod client_config;
mod dial_bus;
mod doctor;
mod explain;
mod fleet;
mod helper;
mod local_daemon;
mod manual;
mod mcp;
mod output;
mod reference;
mod remote;
mod render;
mod serve;
mod skill;
mod snap;
mod source_reference;
mod stray_config;
mod targets;
mod token;
mod tools;
mod validate;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;

use crate::config::settings::{self, Calls, Directories, FleetSettings, Listen, Serving, Settings, TlsSettings};
use crate::config::{Problem, package};
use crate::platform::snap::Snap;
use crate::text::printable;

#[derive(Parser)]
#[command(name = "fleetmind", version, about, max_term_width = 110)]
#[command(
    after_help = "With no command, it serves. Each option is also an environment variable (FLEETMIND_PORT) and a \
    key of the config file (port)."
)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: ServeFlags,
    #[command(flatten)]
    directories: Directories,
    /// Config file [default: /etc/fleetmind/config.yml for root, else ~/.config/fleetmind/config.yml]
    #[arg(long, value_name = "FILE", global = true, help_heading = "Global options")]
    config: Option<PathBuf>,
}

// These are declared here for parsing and help. Their values are read through `Settings`, which adds the environment
// and the file.
#[derive(Args)]
struct ServeFlags {
    #[command(flatten)]
    listen: Listen,
    #[command(flatten)]
    serving: Serving,
    #[command(flatten)]
    calls: Calls,
    #[command(flatten)]
    fleet: FleetSettings,
    #[command(flatten)]
    tls: TlsSettings,
    #[command(flatten)]
    history: settings::HistorySettings,
    #[command(flatten)]
    helper: settings::HelperSettings,
}

#[derive(Subcommand)]
enum Command {
    /// Serve MCP over HTTP (the default)
    Serve(Box<ServeFlags>),
    /// Serve MCP over stdio, for this host or, with --url, for a daemon
    Mcp(mcp::Arguments),
    /// Call one tool and print its result; exits 3 if nodes are missing from it
    Call(call::Arguments),
    /// Run the health checks
    Check(check::Arguments),
    /// Find the mistakes in the config file; exits 1 if there are any, or if no daemon would start with it here
    Validate(validate::Arguments),
    /// Say what the check modules detect, and with which thresholds
    Explain(explain::Arguments),
    /// Print the least access that a check module needs, as statements to paste
    Perms(explain::Arguments),
    /// List the hosts that the service checks would ask
    Targets(targets::Arguments),
    /// Silence or retire nodes, through a daemon and with its full token
    #[command(subcommand)]
    Fleet(fleet::Command),
    /// Install or print the skill that teaches an agent to use FleetMind
    #[command(subcommand)]
    Skill(skill::Command),
    /// List the tools, or describe one
    Tools(tools::Arguments),
    /// Say which data sources can be read, and how to fix the rest
    Doctor(doctor::Arguments),
    /// Print the bearer token, making it if there is none
    Token(token::Arguments),
    /// Print the configuration for an MCP client
    ClientConfig(client_config::Arguments),
    /// Print the certificate that a node made for itself, for a browser or a client to trust
    Certificate(certificate::Arguments),
    /// Run the helper, which reads firewall rules, disk health and CPU samples for a daemon
    Helper(helper::Arguments),
    /// Print completions for a shell
    Completions { shell: Shell },
    #[command(hide = true, name = crate::host::systemd::dialer::COMMAND)]
    DialBus(dial_bus::Arguments),
    #[command(hide = true)]
    Manual { directory: PathBuf },
    #[command(hide = true)]
    Snap { role: snap::Role },
}

/// Every failure, a bad flag included, is one line and status 1.
pub fn main() -> ExitCode {
    if let Some(snap) = Snap::current() {
        package::set_current(snap);
    }
    let message = match Cli::command().try_get_matches() {
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => settings::one_line(&error),
        Ok(matches) => match run(&matches) {
            Ok(status) => return status,
            // Whatever reads stdout has closed it, as `| head` does. That is not a failure.
            Err(error) if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) => {
                return ExitCode::SUCCESS;
            }
            Err(error) => format!("{error:#}"),
        },
    };
    complain(&message);
    ExitCode::FAILURE
}

fn complain(message: &str) {
    output::tell(&format!("fleetmind: {}", printable::text(message)));
}

fn warn_of_skipped(problem: &Problem) {
    complain(&format!("{problem}; going on without it"));
}

fn run(matches: &ArgMatches) -> Result<ExitCode> {
    let cli = Cli::from_arg_matches(matches)?;
    let listens = match &cli.command {
        Some(Command::Mcp(arguments)) => !arguments.is_stdio(),
        command => matches!(command, None | Some(Command::Serve(_) | Command::Snap { role: snap::Role::Daemon })),
    };
    // This comes first, since a request to reload may arrive while the daemon is still starting.
    if listens {
        crate::app::runtime::survive_hangup()?;
    }
    let settings = || Settings::load(matches, cli.config.as_deref());
    // A command that reports on a broken config file must be able to start with one.
    let despite_file = || Settings::load_despite_file(matches, cli.config.as_deref());
    // A command that listens must not guess at its address or its TLS, so every variable in the file must be set.
    let fully_resolved = || -> Result<Settings> {
        let settings = settings()?;
        match settings.unresolved {
            Some(problem) => Err(problem.into()),
            None => Ok(settings),
        }
    };
    // A command that describes the daemon may be wrong if a key was left out, so it says so.
    let warning_of_unresolved = || -> Result<Settings> {
        let settings = settings()?;
        if let Some(problem) = &settings.unresolved {
            warn_of_skipped(problem);
        }
        Ok(settings)
    };
    let done = match cli.command {
        Some(Command::Check(arguments)) => return check::run(&settings()?, &arguments),
        Some(Command::Validate(arguments)) => return validate::run(&despite_file()?.0, &arguments),
        Some(Command::Explain(arguments)) => explain::explain(&arguments),
        Some(Command::Perms(arguments)) => explain::perms(&arguments),
        Some(Command::Targets(arguments)) => targets::run(&settings()?, &arguments),
        Some(Command::Fleet(command)) => fleet::run(&settings()?, command),
        Some(Command::Skill(command)) => skill::run(&command),
        Some(Command::Mcp(arguments)) if arguments.is_stdio() => {
            let (settings, problem) = despite_file()?;
            if let Some(problem) = problem.as_ref().or(settings.unresolved.as_ref()) {
                warn_of_skipped(problem);
            }
            mcp::run(&settings, &arguments)
        }
        Some(Command::Call(arguments)) if arguments.validates() => return call::run(&despite_file()?.0, &arguments),
        None | Some(Command::Serve(_)) => serve::run(&fully_resolved()?),
        Some(Command::Mcp(arguments)) => mcp::run(&fully_resolved()?, &arguments),
        Some(Command::Call(arguments)) => return call::run(&settings()?, &arguments),
        Some(Command::Tools(arguments)) => tools::run(&arguments),
        Some(Command::Doctor(arguments)) => doctor::run(&warning_of_unresolved()?, &arguments),
        Some(Command::Token(arguments)) => token::run(&warning_of_unresolved()?, &arguments),
        Some(Command::ClientConfig(arguments)) => client_config::run(&warning_of_unresolved()?, &arguments),
        Some(Command::Certificate(arguments)) => certificate::run(&warning_of_unresolved()?, &arguments),
        Some(Command::Helper(arguments)) => helper::run(&arguments),
        Some(Command::DialBus(arguments)) => dial_bus::run(&arguments),
        Some(Command::Manual { directory }) => manual::run(Cli::command(), &directory),
        Some(Command::Snap { role }) => snap::run(&fully_resolved()?, role),
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "fleetmind", &mut script);
            output::print(String::from_utf8_lossy(&script).trim_end())
        }
    };
    done.map(|()| ExitCode::SUCCESS)
}
