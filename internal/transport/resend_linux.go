package transport

import "golang.org/x/sys/unix"

// The socket option that bounds how long unacknowledged data is resent, and its value for deadAfter.
const resendOption, resendLimit = unix.TCP_USER_TIMEOUT, deadAfter * 1000
