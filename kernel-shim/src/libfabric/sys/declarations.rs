// The structures and constants of libfabric's headers that we use. `mod.rs` and `tests/libfabric-layout` each include
// this file, and define its macros.

layouts! {
    struct fid {
        fclass: usize,
        context: *mut c_void,
        ops: *mut fi_ops,
    }
    struct iovec {
        iov_base: *mut c_void,
        iov_len: usize,
    }
    struct fi_context2 {
        internal: [*mut c_void; 8],
    }
    struct fi_pci_attr {
        domain_id: u16,
        bus_id: u8,
        device_id: u8,
        function_id: u8,
    }
    struct fi_av_attr {
        r#type: c_uint,
        rx_ctx_bits: c_int,
        count: usize,
        ep_per_node: usize,
        name: *const c_char,
        map_addr: *mut c_void,
        flags: u64,
    }
    struct fi_cq_attr {
        size: usize,
        flags: u64,
        format: c_uint,
        wait_obj: c_uint,
        signaling_vector: c_int,
        wait_cond: c_uint,
        wait_set: *mut c_void,
    }
    struct fi_cq_msg_entry {
        op_context: *mut c_void,
        flags: u64,
        len: usize,
    }
    struct fi_msg {
        msg_iov: *const iovec,
        desc: *mut *mut c_void,
        iov_count: usize,
        addr: u64,
        context: *mut c_void,
        data: u64,
    }
    struct fi_rma_iov {
        addr: u64,
        len: usize,
        key: u64,
    }
    struct fi_msg_rma {
        msg_iov: *const iovec,
        desc: *mut *mut c_void,
        iov_count: usize,
        addr: u64,
        rma_iov: *const fi_rma_iov,
        rma_iov_count: usize,
        context: *mut c_void,
        data: u64,
    }
}

growing! {
    struct fi_mr_attr {
        mr_iov: *const iovec,
        iov_count: usize,
        access: u64,
        offset: u64,
        requested_key: u64,
        context: *mut c_void,
        auth_key_size: usize,
        auth_key: *mut u8,
        iface: c_uint,
        device: u64,
    }
    struct fi_cq_err_entry {
        op_context: *mut c_void,
        flags: u64,
        len: usize,
        buf: *mut c_void,
        data: u64,
        tag: u64,
        olen: usize,
        err: c_int,
        prov_errno: c_int,
        err_data: *mut c_void,
        err_data_size: usize,
    }
}

prefixes! {
    struct fi_info {
        next: *mut fi_info,
        caps: u64,
        mode: u64,
        addr_format: u32,
        src_addrlen: usize,
        dest_addrlen: usize,
        src_addr: *mut c_void,
        dest_addr: *mut c_void,
        handle: *mut fid,
        tx_attr: *mut fi_tx_attr,
        rx_attr: *mut fi_rx_attr,
        ep_attr: *mut fi_ep_attr,
        domain_attr: *mut fi_domain_attr,
        fabric_attr: *mut fi_fabric_attr,
        nic: *mut fid_nic,
    }
    struct fi_tx_attr {
        caps: u64,
        mode: u64,
        op_flags: u64,
        msg_order: u64,
        comp_order: u64,
        inject_size: usize,
        size: usize,
    }
    struct fi_rx_attr {
        caps: u64,
        mode: u64,
        op_flags: u64,
        msg_order: u64,
        comp_order: u64,
        total_buffered_recv: usize,
        size: usize,
    }
    struct fi_ep_attr {
        r#type: c_uint,
        protocol: u32,
        protocol_version: u32,
        max_msg_size: usize,
    }
    struct fi_domain_attr {
        domain: *mut fid_domain,
        name: *mut c_char,
        threading: c_uint,
        control_progress: c_uint,
        data_progress: c_uint,
        resource_mgmt: c_uint,
        av_type: c_uint,
        mr_mode: c_uint,
        mr_key_size: usize,
    }
    struct fi_fabric_attr {
        fabric: *mut fid_fabric,
        name: *mut c_char,
        prov_name: *mut c_char,
    }
    struct fid_nic {
        fid: fid,
        device_attr: *mut c_void,
        bus_attr: *mut fi_bus_attr,
    }
    struct fi_bus_attr {
        bus_type: c_uint,
        attr: fi_pci_attr,
    }
    struct fi_ops {
        size: usize,
        close: unsafe extern "C" fn(*mut fid) -> c_int,
        bind: unsafe extern "C" fn(*mut fid, *mut fid, u64) -> c_int,
        control: unsafe extern "C" fn(*mut fid, c_uint, *mut c_void) -> c_int,
    }
    struct fid_fabric {
        fid: fid,
        ops: *mut fi_ops_fabric,
    }
    struct fi_ops_fabric {
        size: usize,
        domain: unsafe extern "C" fn(*mut fid_fabric, *mut fi_info, *mut *mut fid_domain, *mut c_void) -> c_int,
        passive_ep: Unused,
        eq_open: Unused,
        wait_open: Unused,
        trywait: unsafe extern "C" fn(*mut fid_fabric, *mut *mut fid, c_int) -> c_int,
    }
    struct fid_domain {
        fid: fid,
        ops: *mut fi_ops_domain,
        mr: *mut fi_ops_mr,
    }
    struct fi_ops_domain {
        size: usize,
        av_open: unsafe extern "C" fn(*mut fid_domain, *mut fi_av_attr, *mut *mut fid_av, *mut c_void) -> c_int,
        cq_open: unsafe extern "C" fn(*mut fid_domain, *mut fi_cq_attr, *mut *mut fid_cq, *mut c_void) -> c_int,
        endpoint: unsafe extern "C" fn(*mut fid_domain, *mut fi_info, *mut *mut fid_ep, *mut c_void) -> c_int,
    }
    struct fi_ops_mr {
        size: usize,
        reg: Unused,
        regv: Unused,
        regattr: unsafe extern "C" fn(*mut fid, *const fi_mr_attr, u64, *mut *mut fid_mr) -> c_int,
    }
    struct fid_mr {
        fid: fid,
        mem_desc: *mut c_void,
        key: u64,
    }
    struct fid_av {
        fid: fid,
        ops: *mut fi_ops_av,
    }
    struct fi_ops_av {
        size: usize,
        insert: unsafe extern "C" fn(*mut fid_av, *const c_void, usize, *mut u64, u64, *mut c_void) -> c_int,
    }
    struct fid_cq {
        fid: fid,
        ops: *mut fi_ops_cq,
    }
    struct fi_ops_cq {
        size: usize,
        read: unsafe extern "C" fn(*mut fid_cq, *mut c_void, usize) -> isize,
        readfrom: Unused,
        readerr: unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_err_entry, u64) -> isize,
    }
    struct fid_ep {
        fid: fid,
        ops: *mut fi_ops_ep,
        cm: *mut fi_ops_cm,
        msg: *mut fi_ops_msg,
        rma: *mut fi_ops_rma,
    }
    struct fi_ops_ep {
        size: usize,
        cancel: Unused,
        getopt: Unused,
        setopt: unsafe extern "C" fn(*mut fid, c_uint, c_uint, *const c_void, usize) -> c_int,
    }
    struct fi_ops_cm {
        size: usize,
        setname: Unused,
        getname: unsafe extern "C" fn(*mut fid, *mut c_void, *mut usize) -> c_int,
    }
    struct fi_ops_msg {
        size: usize,
        recv: unsafe extern "C" fn(*mut fid_ep, *mut c_void, usize, *mut c_void, u64, *mut c_void) -> isize,
        recvv: Unused,
        recvmsg: Unused,
        send: Unused,
        sendv: Unused,
        sendmsg: unsafe extern "C" fn(*mut fid_ep, *const fi_msg, u64) -> isize,
        inject: unsafe extern "C" fn(*mut fid_ep, *const c_void, usize, u64) -> isize,
    }
    struct fi_ops_rma {
        size: usize,
        read: Unused,
        readv: Unused,
        readmsg: unsafe extern "C" fn(*mut fid_ep, *const fi_msg_rma, u64) -> isize,
        write: Unused,
        writev: Unused,
        writemsg: unsafe extern "C" fn(*mut fid_ep, *const fi_msg_rma, u64) -> isize,
    }
}

// Each group says from which minor release of libfabric 1 on the headers have it.
constants! {
    17: u64 {
        FI_MSG = 1 << 1,
        FI_RMA = 1 << 2,
        FI_READ = 1 << 8,
        FI_WRITE = 1 << 9,
        FI_RECV = 1 << 10,
        FI_SEND = 1 << 11,
        FI_REMOTE_READ = 1 << 12,
        FI_REMOTE_WRITE = 1 << 13,
        FI_COMPLETION = 1 << 24,
        FI_DELIVERY_COMPLETE = 1 << 28,
        FI_HMEM = 1 << 47,
        FI_REMOTE_COMM = 1 << 52,
        FI_CONTEXT2 = 1 << 52,
        FI_CONTEXT = 1 << 59,
        FI_ORDER_SAW = 1 << 7,
        FI_ADDR_UNSPEC = u64::MAX,
    }
    17: c_uint {
        FI_MR_LOCAL = 1 << 2,
        FI_MR_VIRT_ADDR = 1 << 4,
        FI_MR_ALLOCATED = 1 << 5,
        FI_MR_PROV_KEY = 1 << 6,
        FI_MR_ENDPOINT = 1 << 9,
        FI_MR_HMEM = 1 << 10,
        FI_EP_RDM = 3,
        FI_THREAD_SAFE = 1,
        FI_PROGRESS_MANUAL = 2,
        FI_RM_ENABLED = 2,
        FI_BUS_PCI = 1,
        FI_HMEM_CUDA = 1,
        FI_CQ_FORMAT_MSG = 2,
        FI_WAIT_NONE = 0,
        FI_WAIT_FD = 3,
        FI_GETWAIT = 5,
        FI_ENABLE = 6,
        FI_OPT_ENDPOINT = 0,
    }
    17: c_int {
        FI_EAGAIN = 11,
        FI_ENOMEM = 12,
        FI_EINTR = 4,
        FI_ENODATA = 61,
        FI_EAVAIL = 259,
        FI_ENOKEY = 266,
    }
    18: c_uint {
        FI_OPT_CUDA_API_PERMITTED = 10,
    }
}
