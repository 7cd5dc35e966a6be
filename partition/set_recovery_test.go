package partition_test

import (
	"strings"
	"testing"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/vfs"
)

func TestALogOfASetGoesOnAfterACrashWithoutMakingOrRemovingAFile(t *testing.T) {
	disk := vfs.NewMemory()
	fill(t, openIn(t, eagerSet(t, "/set", disk), "a"), 10, 1)
	disk = disk.Crash(0)
	s := eagerSet(t, "/set", disk)
	disk.Intercept(func(op vfs.Op) error {
		if strings.HasPrefix(op.Path, "/set/a/") && (op.Kind == vfs.OpCreate || op.Kind == vfs.OpRemove) {
			t.Errorf("recovery and the next append did this: %v", op)
		}
		return nil
	})
	l := openIn(t, s, "a")

	alone := disk.Crash(1)
	noError(t, alone.Remove("/set/kauri.journal"))
	wantFilled(t, openLog(t, "/set/a", partition.Options{FS: alone}), 0, 10)

	fill(t, l, 5, 1)
	disk.Intercept(nil)
	wantFilled(t, openIn(t, eagerSet(t, "/set", disk.Crash(2)), "a"), 0, 15)
	noError(t, s.Close())
	noError(t, errOf(disk.Stat("/set/a/00000000000000000000.index")))
}
