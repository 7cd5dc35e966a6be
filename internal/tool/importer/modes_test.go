//go:build unix

package importer_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/kauri/kauri/internal/tool/importer"
)

func TestTheCopyIsNoMoreOpenThanKafkasFiles(t *testing.T) {
	k, root := newKafka(t), t.TempDir()
	for path, text := range k.files("/kafka") {
		info, err := k.disk.Stat(path)
		k.check(err)
		if !info.IsDir {
			k.check(os.MkdirAll(filepath.Dir(root+path), 0o750))
			k.check(os.WriteFile(root+path, []byte(text), 0o600))
		}
	}
	k.check(os.Chmod(root+"/kafka/1/orders-0", 0o710))
	k.check(os.Chmod(root+"/kafka/1/orders-0/"+secondLog, 0o440))
	k.check(os.Mkdir(root+"/data", 0o755))
	k.Sources, k.DataDir, k.FS = []string{root + "/kafka/1", root + "/kafka/2"}, root+"/data", nil
	plan, err := importer.NewPlan(k.Config)
	k.check(err)
	k.check(plan.Run(t.Context(), func(int64) {}))
	for path, want := range map[string]os.FileMode{"": 0o700, "orders-0": 0o710, "orders-0/" + firstLog: 0o600, "orders-0/" + secondLog: 0o640} {
		info, err := os.Stat(filepath.Join(k.DataDir, path))
		k.check(err)
		if got := info.Mode().Perm(); got != want {
			t.Errorf("data/%s has the mode %o, want %o", path, got, want)
		}
	}
}
