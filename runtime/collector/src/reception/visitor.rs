//! One connection from a runtime: its messages, and the files that come and go with them.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use rustix::process::Pid;
use vtop_abi::message::{MAX_TEXT_BYTES, PlanReply, Request};

use crate::files::ProgramFile;

pub struct Visitor(pub OwnedFd);

pub struct Message {
    pub request: Request,
    pub text: Vec<u8>,
    pub file: Option<File>,
}

impl Visitor {
    /// `None` once the runtime has hung up.
    pub fn receive(&self) -> io::Result<Option<Message>> {
        let (mut request, mut text) = (Request::zeroed(), vec![0; MAX_TEXT_BYTES]);
        let mut parts = [bytemuck::bytes_of_mut(&mut request), &mut text].map(IoSliceMut::new);
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut files = RecvAncillaryBuffer::new(&mut space);
        let received = rustix::io::retry_on_intr(|| {
            net::recvmsg(&self.0, &mut parts, &mut files, RecvFlags::CMSG_CLOEXEC)
        })?;
        if received.flags.contains(net::ReturnFlags::CTRUNC) {
            return Err(rustix::io::Errno::MFILE.into());
        }
        let file = files.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next().map(File::from),
            _ => None,
        });
        Ok(received.bytes.checked_sub(size_of::<Request>()).map(|text_bytes| {
            text.truncate(text_bytes);
            Message { request, text, file }
        }))
    }

    pub fn reply(&self, reply: impl Pod, file: Option<BorrowedFd<'_>>) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut files = SendAncillaryBuffer::new(&mut space);
        if file.is_some() {
            files.push(SendAncillaryMessage::ScmRights(file.as_slice()));
        }
        let parts = [IoSlice::new(bytemuck::bytes_of(&reply))];
        net::sendmsg(&self.0, &parts, &mut files, SendFlags::NOSIGNAL)?;
        Ok(())
    }

    pub fn give_plan(&self, file: &ProgramFile) -> io::Result<()> {
        let (module, slots, fingerprint) =
            (file.id, file.module.slots(), file.module.fingerprint());
        let plan_bytes = file.module.plan().len() as u64;
        self.reply(
            PlanReply { module, slots, plan_bytes, fingerprint },
            Some(file.module.plan_file()),
        )
    }

    /// `None` waits for ever.
    pub fn set_patience(&self, patience: Option<Duration>) -> io::Result<()> {
        Ok(sockopt::set_socket_timeout(&self.0, Timeout::Recv, patience)?)
    }

    pub fn pid(&self) -> io::Result<Pid> {
        Ok(sockopt::socket_peercred(&self.0)?.pid)
    }
}
