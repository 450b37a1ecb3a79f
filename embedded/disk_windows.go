package embedded

import "golang.org/x/sys/windows"

const errDiskFull = windows.ERROR_DISK_FULL

func getFreeBytes(directory string) (int64, error) {
	path, err := windows.UTF16PtrFromString(directory)
	if err != nil {
		return 0, err
	}
	var freeBytes uint64
	err = windows.GetDiskFreeSpaceEx(path, &freeBytes, nil, nil)
	return int64(freeBytes), err
}
