use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::{Arc, Mutex};

use super::{Process, Tree, wait_until};

pub struct Broker {
    pub process: Process,
    pub port: u16,
    files: Tree,
}

impl Broker {
    pub fn start(port: u16, config: &str) -> Self {
        Self::start_in(Tree::new(), port, config)
    }

    /// The config may name the files in `files`.
    pub fn start_in(files: Tree, port: u16, config: &str) -> Self {
        let files = files.file("nats.conf", config);
        let mut command =
            Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/servers/usr/sbin/nats-server"));
        command.args(["-c", "nats.conf", "-p", &port.to_string()]).current_dir(files.root());
        let mut broker =
            Self { process: Process::spawn(command.stderr(File::create(files.path("log")).unwrap())), port, files };
        wait_until("the broker", || {
            assert!(broker.process.0.try_wait().unwrap().is_none(), "{}", broker.log());
            broker.log().contains("Server is ready")
        });
        broker
    }

    /// Has the broker read this config in the place of its own.
    pub fn reload(&self, config: &str) {
        let reloads = || self.log().matches("Reloaded server configuration").count();
        let before = reloads();
        fs::write(self.files.path("nats.conf"), config).unwrap();
        self.process.signal(rustix::process::Signal::HUP);
        wait_until("the broker's reload", || reloads() > before);
    }

    pub fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.files.path("log")).unwrap()
    }

    /// A client that sees all that the broker does.
    pub fn spy(&self) -> Spy {
        let stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        let (mut reader, seen) = (BufReader::new(stream.try_clone().unwrap()), Arc::<Mutex<Seen>>::default());
        let spy = Spy { stream, seen: seen.clone() };
        std::thread::spawn(move || {
            while let Some(Ok(line)) = reader.by_ref().lines().next() {
                match line.split(' ').collect::<Vec<_>>()[..] {
                    ["MSG", subject, .., length] => {
                        let mut payload = vec![0; length.parse().unwrap()];
                        if reader.read_exact(&mut payload).is_ok() {
                            seen.lock().unwrap().messages.push((subject.to_owned(), payload));
                        }
                    }
                    ["PONG"] => seen.lock().unwrap().pongs += 1,
                    _ => {}
                }
            }
        });
        spy.write(b"CONNECT {\"verbose\": false, \"echo\": false}\r\nSUB > 1\r\n");
        spy
    }
}

#[derive(Default)]
struct Seen {
    messages: Vec<(String, Vec<u8>)>,
    pongs: usize,
}

pub struct Spy {
    stream: TcpStream,
    seen: Arc<Mutex<Seen>>,
}

impl Spy {
    /// Returns once the broker has dealt with it.
    fn write(&self, bytes: &[u8]) {
        let before = self.seen.lock().unwrap().pongs;
        (&self.stream).write_all(&[bytes, b"PING\r\n"].concat()).unwrap();
        wait_until("the broker's pong", || self.seen.lock().unwrap().pongs > before);
    }

    pub fn publish(&self, messages: &[(String, Vec<u8>)]) {
        let frame = |(subject, payload): &(String, Vec<u8>)| {
            [format!("PUB {subject} {}\r\n", payload.len()).as_bytes(), payload, b"\r\n"].concat()
        };
        self.write(&messages.iter().flat_map(frame).collect::<Vec<_>>());
    }

    /// Each subject and payload since it was last asked.
    pub fn take(&self) -> Vec<(String, Vec<u8>)> {
        self.write(b"");
        std::mem::take(&mut self.seen.lock().unwrap().messages)
    }
}
