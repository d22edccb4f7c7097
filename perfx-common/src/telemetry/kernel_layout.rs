//! The layout of the kernel's own structures, which user space reads from the kernel's type information
//! (BTF).

use bytemuck::{Pod, Zeroable};

/// Byte offsets of kernel fields. They are in `task_struct`, unless another structure is named. An offset
/// is zero if this kernel lacks the field.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct KernelLayout {
    /// The offset of `__state`.
    pub state: u32,
    pub flags: u32,
    pub run_delay: u32,
    pub last_arrival: u32,
    /// The offset of `se.sum_exec_runtime`, the task's CPU time.
    pub runtime: u32,
    /// The offset of `min_flt`, which `maj_flt` follows.
    pub faults: u32,
    /// The offset of `ioac`, which holds the task's I/O counters.
    pub io: u32,
    /// The offset of `mm`, the task's address space.
    pub mm: u32,
    pub files: u32,
    /// The offset of the saved thread pointer, which equals `pthread_self()`.
    pub pthread: u32,
    /// The offset of `real_parent`.
    pub parent: u32,
    /// The offset of `tgid`.
    pub tgid: u32,
    /// The offset of `group_leader`.
    pub leader: u32,
    /// The offset of `comm`.
    pub command: u32,
    /// The offset of `se.cfs_rq`.
    pub runqueue: u32,
    /// The offset of `in_iowait`, in bits and not in bytes.
    pub in_iowait: u32,
    /// The offset of `throttle_count`, in `cfs_rq`.
    pub throttle_count: u32,
    /// The offset of the first count of resident pages, in `mm_struct`.
    pub resident: u32,
    /// The distance from each of those counts to the next.
    pub resident_stride: u32,
    /// The offset of `fdt`, in `files_struct`. This field and the next two lead from a descriptor to its file.
    pub file_table: u32,
    pub table_size: u32,
    pub table_files: u32,
    /// The offset of the status with which the task exits.
    pub exit_code: u32,
    pub file: FileLayout,
}

/// The byte offsets that lead from an open file to its type, its path or its peer. Each name begins with that of
/// the structure, where `entry` is a `dentry` and `unix` is a `unix_sock` or its address.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct FileLayout {
    pub file_inode: u32,
    pub file_entry: u32,
    pub file_mount: u32,
    /// The offset of `private_data`.
    pub file_socket: u32,
    pub inode_mode: u32,
    pub inode_number: u32,
    pub entry_name: u32,
    pub entry_parent: u32,
    /// The offset of the `vfsmount` inside its `mount`. The next three are from the start of that `mount`.
    pub mount_public: u32,
    pub mount_root: u32,
    pub mount_parent: u32,
    pub mount_point: u32,
    pub socket_file: u32,
    pub socket_sock: u32,
    pub sock_socket: u32,
    pub sock_family: u32,
    pub sock_backlog: u32,
    pub sock_own_port: u32,
    /// The offset of the peer's port. The next two are those of its address.
    pub sock_port: u32,
    pub sock_address: u32,
    pub sock_address6: u32,
    pub unix_peer: u32,
    pub unix_address: u32,
    pub unix_length: u32,
    pub unix_path: u32,
}
