//! A short-lived connection to the collector.

use core::mem::MaybeUninit;
use core::time::Duration;

use bytemuck::Pod;
use rustix::fd::{AsRawFd, BorrowedFd, OwnedFd};
use rustix::io::{IoSlice, IoSliceMut, retry_on_intr};
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use vtop_abi::message::{MAX_TEXT_BYTES, Request, RunAddress};

use crate::arch::system;
use crate::memory::{SetAtStart, Text};

/// The value of `VTOP_RUN`.
pub static RUN: SetAtStart<Text<192>> = SetAtStart::new(Text::new());

/// A collector that has been stopped must not hold the program up for good.
const PATIENCE: Duration = Duration::from_secs(5);
const PATIENCE_FOR_PLANS: Duration = Duration::from_secs(60);

pub struct Link {
    socket: OwnedFd,
    run: RunAddress<'static>,
}

impl Link {
    pub fn connect() -> Option<Self> {
        let run = RunAddress::parse(RUN.get().as_bytes())?;
        let by_name = || {
            let socket = connect_to(&SocketAddrUnix::new_abstract_name(run.path).ok()?)?;
            // Once the collector is gone, any user could take its name and send code to run.
            (system::peer_uid(socket.as_raw_fd())? == run.uid).then_some(socket)
        };
        let by_path = || connect_to(&SocketAddrUnix::new(run.path).ok()?);
        Some(Self { socket: by_name().or_else(by_path)?, run })
    }

    /// Planning a large library for the first time takes a while.
    pub fn wait_for_plans(&self) {
        let _ = sockopt::set_socket_timeout(&self.socket, Timeout::Recv, Some(PATIENCE_FOR_PLANS));
    }

    pub fn send(
        &self,
        kind: u32,
        value: u64,
        detail: u64,
        text: &[u8],
        file: Option<BorrowedFd<'_>>,
    ) -> Option<()> {
        let request =
            Request { version: vtop_abi::VERSION, kind, token: *self.run.token, value, detail };
        let text = text.get(..MAX_TEXT_BYTES).unwrap_or(text);
        let parts = [IoSlice::new(bytemuck::bytes_of(&request)), IoSlice::new(text)];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut files = SendAncillaryBuffer::new(&mut space);
        if file.is_some() {
            files.push(SendAncillaryMessage::ScmRights(file.as_slice()));
        }
        retry_on_intr(|| net::sendmsg(&self.socket, &parts, &mut files, SendFlags::NOSIGNAL))
            .ok()?;
        Some(())
    }

    pub fn receive<Reply: Pod>(&self) -> Option<(Reply, Option<OwnedFd>)> {
        let mut reply = Reply::zeroed();
        let mut parts = [IoSliceMut::new(bytemuck::bytes_of_mut(&mut reply))];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut files = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC;
        let received = retry_on_intr(|| net::recvmsg(&self.socket, &mut parts, &mut files, flags));
        let file = files.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next(),
            _ => None,
        });
        (received.ok()?.bytes == size_of::<Reply>()).then_some((reply, file))
    }
}

pub fn socket() -> Option<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None).ok()
}

fn connect_to(address: &SocketAddrUnix) -> Option<OwnedFd> {
    let socket = socket()?;
    for direction in [Timeout::Send, Timeout::Recv] {
        sockopt::set_socket_timeout(&socket, direction, Some(PATIENCE)).ok()?;
    }
    retry_on_intr(|| net::connect(&socket, address)).ok()?;
    Some(socket)
}
