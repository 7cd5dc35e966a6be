package fdpool

import (
	"errors"
	"fmt"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

// refuseOpens fails each call that needs a descriptor, whenever noneFree says so.
func refuseOpens(disk *vfs.Memory, noneFree func() bool) {
	disk.Intercept(func(op vfs.Op) error {
		switch op.Kind {
		case vfs.OpOpen, vfs.OpEdit, vfs.OpCreate, vfs.OpList, vfs.OpSyncDir, vfs.OpLock:
			if noneFree() {
				return syscall.EMFILE
			}
		default:
		}
		return nil
	})
}

func TestThePoolGivesUpItsOwnDescriptorsWhenTheProcessHasNone(t *testing.T) {
	disk := vfs.NewMemory()
	refuseOpens(disk, func() bool { return disk.OpenHandles() >= 3 })
	pool := New(disk, 100)
	var logs []*partition.Log
	for i := range 5 {
		log, err := partition.Open(fmt.Sprint("/", i), partition.Options{FS: pool, SegmentBytes: 150})
		must(t, err)
		logs = append(logs, log)
	}
	for range 5 {
		for _, log := range logs {
			_, err := log.Append(record.Record{Value: []byte("v")})
			must(t, err)
		}
	}
	for _, log := range logs {
		must(t, errors.Join(log.Reset(0), log.Close()))
	}
}

func TestAWriteWaitsForADescriptorAndAnOpenSoonGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMemory()
		pool := New(disk, 1)
		log, err := partition.Open("/log", partition.Options{FS: pool})
		must(t, err)
		defer log.Close()
		_, err = log.Append(record.Record{})
		must(t, err)

		freed := time.Now().Add(10 * time.Second)
		refuseOpens(disk, func() bool { return time.Now().Before(freed) })
		if _, err := pool.Create("/other"); !errors.Is(err, syscall.EMFILE) {
			t.Errorf("Create returned %v", err)
		}
		_, err = log.Append(record.Record{})
		must(t, errors.Join(err, log.Stats().Err))
	})
}
