//! The columns that go with a container's id.

use super::{Column, costly};
use crate::host::Host;
use crate::host::containers::Names;
use crate::platform::sources;

/// Returns `container_name`, `image` and `pod`. The runtimes are read only if a query asks for one of them.
pub fn container_columns<R: 'static>(names: fn(&R, &Host) -> Option<Names>) -> [Column<R>; 3] {
    [
        costly("container_name", "", move |row, host| names(row, host)?.container_name),
        costly("image", "Its container's.", move |row, host| names(row, host)?.image),
        costly("pod", "Its container's.", move |row, host| names(row, host)?.pod),
    ]
    .map(|column| column.source(&sources::CONTAINERS))
}
