package listen

import "golang.org/x/sys/unix"

func peerUID(fd int) int {
	peer, err := unix.GetsockoptXucred(fd, unix.SOL_LOCAL, unix.LOCAL_PEERCRED)
	if err != nil {
		return -1
	}
	return int(peer.Uid)
}
