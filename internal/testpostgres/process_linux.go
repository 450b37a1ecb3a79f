package testpostgres

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"strconv"
	"syscall"
)

// PrepareProcessAttributes returns attributes that stop PostgreSQL if the test's process is killed.
// PostgreSQL does not run as root, so for root they select the user postgres, which becomes the owner of directory.
func PrepareProcessAttributes(directory string) (*syscall.SysProcAttr, error) {
	attributes := &syscall.SysProcAttr{Pdeathsig: stopSignal}
	if os.Getuid() != 0 {
		return attributes, nil
	}
	account, err := user.Lookup("postgres")
	if err != nil {
		return nil, fmt.Errorf("finding a user for PostgreSQL, which does not run as root: %w", err)
	}

	uid, uidErr := strconv.Atoi(account.Uid)
	gid, gidErr := strconv.Atoi(account.Gid)
	if err := errors.Join(uidErr, gidErr); err != nil {
		return nil, err
	}
	attributes.Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	return attributes, os.Chown(directory, uid, gid)
}
