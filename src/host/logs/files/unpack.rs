//! Streams the text of a compressed file, in bounded memory and time.

use std::cell::{Cell, RefCell};
use std::io::{self, BufRead, BufReader, Read};
use std::rc::Rc;
use std::time::Instant;

use lzma_rust2::{Action, Status, XzStream};
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

use crate::host::ReadError;
use crate::host::readable::ReadableFile;

/// Any file may unpack to this much.
pub const FREE_BYTES: u64 = 32 << 20;
/// Past that, it may grow by this many bytes for each compressed one. Logs usually grow 10 to 30 times.
pub const MAX_RATIO: u64 = 200;
pub const MAX_BYTES: u64 = 2 << 30;
/// The most memory that a decoder may take for the text that it refers back to. It is what `xz -9` needs.
pub const MAX_WINDOW_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Packing {
    Gzip,
    Xz,
    Zstd,
    /// It has the name of a format that is not read.
    Other(&'static str),
}

impl Packing {
    /// Goes by the first bytes, since logrotate may give any program's output the ending `.gz`.
    pub fn of(head: &[u8]) -> Option<Self> {
        Some(match head {
            [0x1f, 0x8b, ..] => Self::Gzip,
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Self::Xz,
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', b'Y', ..] => Self::Other("bzip2"),
            [0x04, 0x22, 0x4d, 0x18, ..] => Self::Other("LZ4"),
            [0x89, b'L', b'Z', b'O', ..] => Self::Other("LZO"),
            [b'P', b'K', 3, 4, ..] => Self::Other("ZIP"),
            _ => return None,
        })
    }
}

/// Why there is no more text.
#[derive(Clone, Debug, PartialEq)]
pub enum End {
    Whole,
    Swollen,
    /// The file is damaged, or is still being written.
    Damaged,
    WindowTooLarge,
    Unsupported(&'static str),
    OutOfTime,
    Failed(ReadError),
}

/// What has become of the compressed bytes. A decoder would wrap an error in one of its own.
#[derive(Default)]
struct Progress {
    offset: Cell<u64>,
    end: RefCell<Option<End>>,
}

struct Packed<'f> {
    file: &'f ReadableFile<'f>,
    deadline: Instant,
    progress: Rc<Progress>,
}

impl Read for Packed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Progress { offset, end } = &*self.progress;
        let read = match Instant::now() < self.deadline {
            true => self.file.read_at(offset.get(), buffer).map_err(End::Failed),
            false => Err(End::OutOfTime),
        };
        read.inspect(|length| offset.set(offset.get() + *length as u64)).map_err(|why| {
            end.replace(Some(why));
            io::ErrorKind::Other.into()
        })
    }
}

pub struct Unpacker<'f> {
    decoder: Box<dyn Read + 'f>,
    progress: Rc<Progress>,
    pub text_bytes: u64,
    pub end: Option<End>,
}

impl<'f> Unpacker<'f> {
    pub fn new(file: &'f ReadableFile<'f>, packing: Packing, deadline: Instant) -> Self {
        let progress = Rc::<Progress>::default();
        let packed = BufReader::with_capacity(32 << 10, Packed { file, deadline, progress: progress.clone() });
        let (decoder, end): (Box<dyn Read>, _) = match packing {
            Packing::Gzip => (Box::new(flate2::bufread::MultiGzDecoder::new(packed)), None),
            Packing::Xz => (Box::new(Xz::new(packed)), None),
            Packing::Zstd => (Box::new(Zstd::new(packed)), None),
            Packing::Other(name) => (Box::new(io::empty()), Some(End::Unsupported(name))),
        };
        Self { decoder, progress, text_bytes: 0, end }
    }

    /// Appends text until the buffer has this length, or there is no more.
    pub fn fill(&mut self, buffer: &mut Vec<u8>, length: usize) {
        if self.end.is_some() || buffer.len() >= length {
            return;
        }
        let before = buffer.len();
        let read = (&mut self.decoder).take((length - before) as u64).read_to_end(buffer);
        self.text_bytes += (buffer.len() - before) as u64;
        let allowed = (FREE_BYTES + MAX_RATIO * self.progress.offset.get()).min(MAX_BYTES);
        self.end = match read {
            Err(error) if error.kind() == io::ErrorKind::OutOfMemory => Some(End::WindowTooLarge),
            Err(_) => self.progress.end.take().or(Some(End::Damaged)),
            Ok(_) if buffer.len() < length => Some(End::Whole),
            Ok(_) => (self.text_bytes > allowed).then_some(End::Swollen),
        };
    }
}

/// The crate's own reader has no limit on memory.
struct Xz<R> {
    packed: R,
    stream: XzStream,
}

impl<R: BufRead> Xz<R> {
    fn new(packed: R) -> Self {
        // The decoder's other state takes far less than the megabyte that is added.
        Self { packed, stream: XzStream::new_mem_limit(true, (MAX_WINDOW_BYTES >> 10) as u32 + 1024) }
    }
}

impl<R: BufRead> Read for Xz<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let input = self.packed.fill_buf()?;
            let step =
                self.stream.process(input, buffer, if input.is_empty() { Action::Finish } else { Action::Run })?;
            self.packed.consume(step.bytes_consumed);
            if step.bytes_produced > 0 || step.status == Status::StreamEnd {
                return Ok(step.bytes_produced);
            } else if step.bytes_consumed == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }
}

/// A file may have several frames, and the crate's own reader stops after one.
struct Zstd<R> {
    packed: R,
    frame: FrameDecoder,
}

impl<R: BufRead> Zstd<R> {
    fn new(packed: R) -> Self {
        let mut frame = FrameDecoder::new();
        // Its buffer is twice the size of the window.
        frame.set_max_window_size(MAX_WINDOW_BYTES / 2);
        Self { packed, frame }
    }

    fn start_frame(&mut self) -> io::Result<()> {
        match self.frame.reset(&mut self.packed) {
            Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame { length, .. })) => {
                io::copy(&mut (&mut self.packed).take(length.into()), &mut io::sink()).map(drop)
            }
            Err(FrameDecoderError::WindowSizeTooBig { .. }) => Err(io::ErrorKind::OutOfMemory.into()),
            result => result.map_err(io::Error::other),
        }
    }
}

impl<R: BufRead> Read for Zstd<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.frame.can_collect() == 0 {
            if !self.frame.is_finished() {
                let some = BlockDecodingStrategy::UptoBlocks(1);
                self.frame.decode_blocks(&mut self.packed, some).map_err(io::Error::other)?;
            } else if self.packed.fill_buf()?.is_empty() {
                return Ok(0);
            } else {
                self.start_frame()?;
            }
        }
        self.frame.read(buffer)
    }
}
