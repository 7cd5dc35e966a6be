package backup

import (
	"encoding/json"
	"path/filepath"
	"testing"
	"time"

	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

func TestTheCopyThatFollowedTheLatestLeaderWins(t *testing.T) {
	earlier, later := &directory{catalog: &catalog{Began: time.Unix(1, 0)}}, &directory{catalog: &catalog{Began: time.Unix(2, 0)}}
	for name, c := range map[string]struct{ better, worse replicaCopy }{
		"a follower that is behind":                  {replicaCopy{InSyncAt: 3, LastEpoch: 3, End: 90}, replicaCopy{InSyncAt: noEpoch, LastEpoch: 3, End: 80}},
		"a tail that the next leader overwrote":      {replicaCopy{InSyncAt: 4, LastEpoch: 4, End: 85}, replicaCopy{InSyncAt: 3, LastEpoch: 3, End: 90}},
		"a tail that the next leader never had":      {replicaCopy{InSyncAt: 4, LastEpoch: 3, End: 80}, replicaCopy{InSyncAt: noEpoch, LastEpoch: 3, End: 90}},
		"a tail that its follower has yet to cut":    {replicaCopy{InSyncAt: 4, LastEpoch: 4, End: 85}, replicaCopy{InSyncAt: 4, LastEpoch: 3, End: 90}},
		"a replica that was in sync long ago":        {replicaCopy{InSyncAt: noEpoch, LastEpoch: 5, End: 500}, replicaCopy{InSyncAt: 3, LastEpoch: 3, End: 90}},
		"a replica that is healing, and still empty": {replicaCopy{InSyncAt: 3, LastEpoch: 3, End: 90}, replicaCopy{InSyncAt: noEpoch, LastEpoch: noEpoch}},
	} {
		if (candidate{&c.better, earlier}).compare(candidate{&c.worse, later}) <= 0 {
			t.Errorf("the copy of %s wins", name)
		}
	}
}

func FuzzCatalog(f *testing.F) {
	stored, err := quorum.ReadStored(manifest.Dir{FS: vfs.OS(), Path: "../../../broker/testdata/v1"})
	if err != nil {
		f.Fatal(err)
	}
	seed := catalog{Run: 1, Copies: []replicaCopy{{Ref: stored.Image.Ref("t", 0), Sum: 1, Cutoff: cutoff{Producers: map[int64]producerCutoff{7: {3, true}}}}}}
	if seed.Image, err = json.Marshal(stored.Image); err != nil {
		f.Fatal(err)
	}
	body, err := json.Marshal(seed)
	if err != nil {
		f.Fatal(err)
	}
	f.Add(body)
	f.Fuzz(func(t *testing.T, body []byte) {
		c, err := decodeCatalog(body)
		if err != nil {
			return
		}
		for _, copied := range c.Copies {
			for _, name := range []string{copied.name, firstCopyName(copied.Ref), copied.replacedName()} {
				if !filepath.IsLocal(name) || filepath.Base(name) != name {
					t.Errorf("a copy's directory would be %q", name)
				}
			}
		}
	})
}
