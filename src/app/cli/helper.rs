//! `fleetmind helper`, and how `serve --helper` starts it.

use std::io::{self, BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Args;
use rustix::process::geteuid;

use super::output;
use crate::app::runtime;
use crate::config::settings::{DEFAULT_HELPER_SOCKET, Settings};
use crate::helper::Server;
use crate::platform::confine::{self, Account};
use crate::platform::snap::Snap;

// The helper is root, so it reads neither the config file nor the environment.
#[derive(Args)]
pub struct Arguments {
    /// The daemon's user, who alone may ask it, beside root [default: whom a daemon that root starts becomes]
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Where to listen
    #[arg(long, value_name = "FILE", default_value = DEFAULT_HELPER_SOCKET)]
    helper_socket: PathBuf,
    #[arg(long, hide = true)]
    until_stdin_closes: bool,
}

fn require_root() -> Result<()> {
    ensure!(Snap::current().is_none(), "the snap has no helper; the deb has");
    ensure!(
        geteuid().is_root(),
        "only root can start the helper; beside the packaged service, run `sudo systemctl enable --now fleetmind-helper`"
    );
    Ok(())
}

pub fn run(arguments: &Arguments) -> Result<()> {
    require_root()?;
    rustix::thread::set_name(c"fleetmind-help")?;
    // A SIGHUP for the daemon may be sent to its whole group.
    runtime::survive_hangup()?;
    let (account, socket) = (Account::choose(arguments.user.as_deref())?, &arguments.helper_socket);
    let server =
        Server::listen(socket, account.uid).with_context(|| format!("cannot listen on {}", socket.display()))?;
    confine::enter_as_helper(Server::capabilities())?;
    output::print(&format!("The helper answers {account} at {}", socket.display()))?;
    if arguments.until_stdin_closes {
        std::thread::Builder::new().spawn(|| {
            // However the read ends, the daemon has gone.
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            std::process::exit(0);
        })?;
    }
    Ok(server.serve()?)
}

/// Starts a helper that ends when the child's stdin is dropped, or this process ends. It returns once that listens.
pub fn start(settings: &Settings, account: &Account) -> Result<Child> {
    require_root().context("--helper")?;
    let socket = settings.helper_socket().context("--helper cannot describe the host under --host-root")?;
    let mut command = Command::new("/proc/self/exe");
    command.arg0("fleetmind").args(["helper", "--until-stdin-closes", "--user", &account.uid.as_raw().to_string()]);
    command.arg("--helper-socket").arg(socket).env_clear();
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let greeting = child.stdout.take().and_then(|stdout| BufReader::new(stdout).lines().next());
    if greeting.is_none() {
        let complaint = child.wait_with_output()?.stderr;
        anyhow::bail!("--helper: {}", String::from_utf8_lossy(&complaint).trim().trim_start_matches("fleetmind: "));
    }
    Ok(child)
}
