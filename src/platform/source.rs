//! What is declared of a data source. The sources themselves are in `sources`.

/// This plug is the one that grants CAP_DAC_OVERRIDE, and from snapd 2.71 on CAP_DAC_READ_SEARCH.
pub const PLUG_FOR_ROOTS_FILES: &str = "log-observe";

#[derive(Debug, PartialEq)]
pub struct Source {
    pub name: &'static str,
    /// What is read, for a person.
    pub reads: &'static str,
    /// The starts of the paths by which a denied read is traced to this source. PID stands for any process.
    pub paths: &'static [&'static str],
    /// The privilege that is needed to read all of the source.
    pub needs: Privilege,
    pub in_snap: InSnap,
    pub group: Group,
}

/// What a process needs in order to read a source. A server that is started as root keeps all but the last.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Privilege {
    None,
    ReadAnyFile,
    InspectAnyProcess,
    ReadJournal,
    ReadKernelLog,
    Helper,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InSnap {
    Open,
    Plug(&'static str),
    /// No plug opens it. The text says what can stand in for it, if anything can.
    Hidden {
        what_is_left: &'static str,
    },
}

/// The kind of data that a source holds, by how sensitive it is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Group {
    Status,
    Processes,
    Logs,
    Files,
}

impl Source {
    pub fn plug(&self) -> Option<&'static str> {
        if let InSnap::Plug(plug) = self.in_snap { Some(plug) } else { None }
    }
}

impl Privilege {
    pub fn description(self) -> &'static str {
        match self {
            Self::None => "nothing",
            Self::ReadAnyFile => "CAP_DAC_READ_SEARCH",
            Self::InspectAnyProcess => "CAP_DAC_READ_SEARCH and CAP_SYS_PTRACE",
            Self::ReadJournal => "the group systemd-journal, or CAP_DAC_READ_SEARCH",
            Self::ReadKernelLog => "CAP_SYSLOG",
            Self::Helper => "the helper",
        }
    }

    /// What an ordinary user does to gain it. A host may also close what is usually open to all.
    pub fn fix(self) -> &'static str {
        match self {
            Self::ReadJournal => "start FleetMind as root, or in the group systemd-journal",
            Self::ReadKernelLog => "start FleetMind as root, or give it CAP_SYSLOG",
            Self::Helper => "sudo systemctl enable --now fleetmind-helper; without the package, serve --helper",
            Self::None | Self::ReadAnyFile | Self::InspectAnyProcess => {
                "start FleetMind as root, or give it CAP_DAC_READ_SEARCH and CAP_SYS_PTRACE"
            }
        }
    }
}

impl Group {
    pub fn name(self) -> &'static str {
        match self {
            Self::Status => "status",
            Self::Processes => "processes",
            Self::Logs => "logs",
            Self::Files => "files",
        }
    }
}
