package backup_test

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/tool/backup"
	"github.com/kauri/kauri/repair"
	"github.com/kauri/kauri/vfs"
)

const firstSegment = "00000000000000000000.log"

// withBackup returns a stopped node that has the topics "a" and "b", and its backup.
func withBackup(s *site) *site {
	n := s.start("data")
	for _, topic := range []string{"a", "b"} {
		n.create(topic, 1)
		n.produce(topic, "one", "two", "three")
	}
	n.stop()
	s.backUp("data", "backup")
	return s
}

func (s *site) copyTree(from, to string) {
	s.Helper()
	for path, data := range s.files(from) {
		dir := s.dir(to, filepath.Dir(strings.TrimPrefix(path, s.dir(from).Path)))
		must(s, errors.Join(dir.Make(), dir.Write(filepath.Base(path), []byte(data))))
	}
}

// wantRefusal checks that work fails for a cause, and changes no file.
func (s *site) wantRefusal(cause string, work func() error) {
	s.Helper()
	before, names := s.files(), s.list("")
	wantErrorSaying(s, work(), cause)
	same(s, "whether the files are as they were after "+cause, maps.Equal(s.files(), before), true)
	same(s, "the directories", s.list(""), names)
}

func (s *site) wantBackupRefused(data, to, cause string) {
	s.Helper()
	s.wantRefusal(cause, func() error { return errorOf(s.tryBackUp(data, to)) })
}

func (s *site) wantRestoreRefused(cause, data string, backups ...string) {
	s.Helper()
	s.wantRefusal(cause, func() error { return errorOf(s.tryRestore(data, backups...)) })
}

func errorOf[T any](_ T, err error) error { return err }

func TestBadInputIsRefusedAndChangesNothing(t *testing.T) {
	s, _ := inMemory(t)
	withBackup(s).copyTree("data", "older")
	s.start("data").stop()
	s.backUp("data", "backup")
	s.copyTree("backup", "twin")
	s.start("other").stop()
	s.backUp("other", "others")
	must(t, errors.Join(s.dir("home").Make(), s.dir("home").Write("notes", []byte("mine"))))

	s.wantBackupRefused("absent", "new", "/absent does not exist")
	s.wantBackupRefused("home", "new", "/home is no node's data directory")
	s.wantBackupRefused("data", "other/new", "lies in the data directory /other")
	s.wantBackupRefused("backup", "new", "/backup is a backup, and no data directory")
	s.wantBackupRefused("data/a-0", "new", "is one partition's directory")
	s.wantBackupRefused("data", "data", "lies in the data directory")
	s.wantBackupRefused("data", "data/a-0/new/deeper", "lies in the data directory")
	s.wantBackupRefused("data", "home", "is not empty, and is no backup")
	s.wantBackupRefused("data", "home/notes", "/home/notes is a file")
	s.wantBackupRefused("data", "other", "is not empty, and is no backup")
	s.wantBackupRefused("data", "others", "is a backup of the cluster")
	s.wantBackupRefused("older", "backup", "is an older copy of node 1's")

	s.wantRestoreRefused("/absent does not exist", "new", "absent")
	s.wantRestoreRefused("/home is no backup of a node", "new", "home")
	s.wantRestoreRefused("lies in the data directory /data", "data/new", "backup")
	s.wantRestoreRefused("/home/notes is a file", "home/notes", "backup")
	s.wantRestoreRefused("/data is a data directory, and no backup", "new", "data")
	s.wantRestoreRefused("Give each backup once", "new", "backup", "backup")
	s.wantRestoreRefused("Give each backup once", "new", "backup", "twin")
	s.wantRestoreRefused("Give those of one cluster", "new", "backup", "others")
	s.wantRestoreRefused("is not empty, and holds no unfinished restore", "data", "backup")
	s.wantRestoreRefused("is not empty, and holds no unfinished restore", "twin", "backup")
	s.wantRestoreRefused("lies in the backup", "backup/new", "backup")

	s.wantRefusal("/backup is a backup, and no data directory", func() error { return errorOf(broker.Start(s.config("backup"))) })
}

func TestOneRunAtATimeUsesABackup(t *testing.T) {
	s, _ := inMemory(t)
	_, acted := withBackup(s).backUpWhile(func(path string) bool { return strings.HasPrefix(path, "/backup/a-0") }, func() error {
		for _, err := range []error{errorOf(s.tryBackUp("data", "backup")), errorOf(s.tryRestore("new", "backup"))} {
			if !errors.Is(err, vfs.ErrLocked) {
				return errors.Join(errors.New("it was not kept out"), err)
			}
		}
		return nil
	})
	same(t, "whether the others were tried", acted, true)
}

func TestADamagedBackupIsRefused(t *testing.T) {
	for cause, damage := range map[string]func(s *site){
		"kauri.catalog is damaged":            func(s *site) { s.flipBit("backup", "kauri.catalog", 100) },
		"the copy of a-0 in /backup is damag": func(s *site) { s.flipBit("backup/a-0", firstSegment, -3) },
		"a-0/" + firstSegment:                 func(s *site) { s.flipBit("backup/a-0", firstSegment, 15) }, // a leader epoch, which no CRC covers
		"the segment is missing":              func(s *site) { must(s, s.dir("backup/a-0").Remove(firstSegment)) },
		"the copy of b-0 in /backup is damag": func(s *site) { must(s, s.dir("backup").RemoveTree("b-0")) },
		"it is not the copy that the backup's catalog lists": func(s *site) {
			must(s, s.dir("backup").RemoveTree("b-0"))
			s.copyTree("backup/a-0", "backup/b-0")
		},
		"written by a newer release": func(s *site) {
			must(s, s.dir("backup").Write("kauri.catalog", manifest.SealAs(2, "kauricat", nil)))
		},
	} {
		s, _ := inMemory(t)
		damage(withBackup(s))
		s.wantRestoreRefused(cause, "new", "backup")
	}
}

func TestACheckFindsWhatNoSingleLogShows(t *testing.T) {
	s := withBackup(onDisk(t))
	faultsOf := func(name string) error {
		before := s.files(name)
		faults, err := backup.Check(t.Context(), s.dir(name).Path)
		must(t, err)
		same(t, "the files", s.files(name), before)
		return errors.Join(faults...)
	}
	must(t, errors.Join(faultsOf("backup"), faultsOf("data")))
	must(t, s.dir("backup").RemoveTree("b-0"))
	wantErrorSaying(t, faultsOf("backup"), "the copy of b-0 is missing")
	s.flipBit("backup", "kauri.catalog", 100)
	wantErrorSaying(t, faultsOf("backup"), "kauri.catalog is damaged")
}

func TestWhatIsSoundInADamagedBackupCanBeRestored(t *testing.T) {
	s := withBackup(onDisk(t))
	s.backUp("data", "second")
	restore := func(backups ...string) (values []string, report *backup.RestoreReport) {
		must(t, s.dir().RemoveTree("restored"))
		config := s.restoreConfig("restored", backups...)
		config.AllowDamaged = true
		report, err := backup.Restore(t.Context(), config)
		must(t, err)
		same(t, "the partition in doubt", report.Doubtful[0].Partition, "a-0")
		n := s.start("restored")
		defer n.stop()
		return []string{n.values("a"), n.values("b")}, report
	}
	s.flipBit("second/a-0", firstSegment, 65)
	values, report := restore("second")
	same(t, "the values without another copy", values, []string{"", "one two three"})
	same(t, "the missing partitions", report.Missing, []string{"a-0"})
	values, _ = restore("second", "backup")
	same(t, "the values with an older copy", values, []string{"one two three", "one two three"})

	must(t, errorOf(repair.Log(s.dir("second/a-0").Path, repair.Options{Backup: s.dir("originals").Path})))
	values, _ = restore("second")
	same(t, "the values after a repair", values, []string{"two three", "one two three"})
}

func TestARunRemovesOnlyTheCopiesThatItsCatalogListed(t *testing.T) {
	s, _ := inMemory(t)
	withBackup(s).copyTree("backup/b-0", "backup/b-saved-0")
	n := s.start("data")
	n.delete("b")
	n.stop()
	same(t, "the topics that were removed", s.backUp("data", "backup").Deleted, []string{"b"})
	same(t, "whether b-0 is left", slices.Contains(s.list("backup"), "b-0"), false)
	s.copyTree("backup/b-saved-0", "backup/b-0")
	s.backUp("data", "backup")
	for _, name := range []string{"b-0", "b-saved-0"} {
		same(t, "whether the operator's "+name+" is left", slices.Contains(s.list("backup"), name), true)
	}
}

func TestACopyThatIsRemovedFromABackupIsMadeAnew(t *testing.T) {
	s, _ := inMemory(t)
	must(t, withBackup(s).dir("backup").RemoveTree("a-0"))
	s.backUp("data", "backup")
	same(t, "the backup", s.restoredContents(), s.contentsOf("data"))
}

func TestADamagedReplicaNeverTakesItsEarlierCopyAway(t *testing.T) {
	s := withBackup(onDisk(t))
	n := s.start("data")
	n.produce("a", "four", "five")
	n.produce("b", "four")
	n.stop()
	s.flipBit("data/a-0", firstSegment, 65)
	s.flipBit("data/a-0", firstSegment, -3)
	wantErrorSaying(t, errorOf(s.tryBackUp("data", "backup")), "a-0 cannot be copied")
	s.verify("backup")

	report, err := backup.Take(t.Context(), backup.Config{DataDir: s.dir("data").Path, To: s.dir("backup").Path, AllowDamaged: true})
	must(t, err)
	same(t, "the replica that was skipped", report.Skipped[0].Partition, "a-0")
	restored, restoreReport := s.restore("backup")
	same(t, "the values", []string{restored.values("a"), restored.values("b")}, []string{"one two three", "one two three four"})
	same(t, "the partition in doubt", restoreReport.Doubtful[0].Partition, "a-0")

	must(t, errorOf(repair.Log(s.dir("data/a-0").Path, repair.Options{Backup: s.dir("originals").Path})))
	_, keptAs, _ := strings.Cut(s.backUp("data", "backup").Replaced[0].Detail, "The earlier copy is now ")
	s.backUp("data", "backup")
	kept, err := os.ReadFile(filepath.Join(keptAs, firstSegment))
	must(t, err)
	same(t, "whether the record that the repair dropped is kept", strings.Contains(string(kept), "one"), true)
	s.verify("backup")
}
