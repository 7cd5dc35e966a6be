//go:build linux

package speed

import (
	"errors"
	"flag"
	"log"
	"log/slog"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/vfs"
)

// TestMain lets this binary stand in for `kauri serve`, as a node with slow syncs.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "serve" {
		log.Fatal(serveWithSlowSyncs(os.Args[2:]))
	}
	m.Run()
}

// serveWithSlowSyncs takes the flags that startKauri gives a lone node, and runs until it is killed.
func serveWithSlowSyncs(args []string) error {
	config := broker.Config{FS: slowFS{vfs.OS()}, Logger: slog.Default(), Settings: map[string]string{}}
	flags := flag.NewFlagSet("serve", flag.ContinueOnError)
	flags.StringVar(&config.DataDir, "data-dir", "", "")
	flags.StringVar(&config.Listen, "listen", "", "")
	flags.String("set", "", "only groups need it, and this node gets none")
	flags.Bool("pprof", false, "-metrics implies it")
	flags.Func("metrics", "", func(address string) error {
		config.Settings["metrics.listener"], config.Settings["metrics.pprof.enable"] = address, "true"
		return nil
	})
	if err := flags.Parse(args); err != nil {
		return err
	}
	b, err := broker.Start(config)
	if err != nil {
		return err
	}
	<-b.Failed()
	return b.Close()
}

// delaySync blocks its thread, as a slow disk would. time.Sleep would not, and may be a millisecond late.
func delaySync() {
	left := unix.NsecToTimespec(int64(2 * time.Millisecond))
	for errors.Is(unix.Nanosleep(&left, &left), unix.EINTR) {
	}
}

type slowFS struct{ vfs.FS }

func (s slowFS) Open(path string) (vfs.File, error)   { return slowed(s.FS.Open(path)) }
func (s slowFS) Edit(path string) (vfs.File, error)   { return slowed(s.FS.Edit(path)) }
func (s slowFS) Create(path string) (vfs.File, error) { return slowed(s.FS.Create(path)) }

func (s slowFS) SyncDir(dir string) error {
	delaySync()
	return s.FS.SyncDir(dir)
}

type slowFile struct{ vfs.File }

func slowed(file vfs.File, err error) (vfs.File, error) {
	if err != nil {
		return nil, err
	}
	return slowFile{file}, nil
}

func (f slowFile) Sync() error {
	delaySync()
	return f.File.Sync()
}
