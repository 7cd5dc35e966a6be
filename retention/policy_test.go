package retention_test

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/kauri/kauri/retention"
)

func TestValidateAccepts(t *testing.T) {
	for _, p := range []retention.Policy{
		{},
		{MaxAge: retention.DefaultAge, MaxBytes: 1, Compact: true},
		{Compact: true, MinLag: time.Hour},
		{Compact: true, TombstoneAge: 1, MinLag: 1, MaxLag: 1, DirtyRatio: 1, KeyMapBytes: 1 << 30},
	} {
		if err := p.Validate(); err != nil {
			t.Errorf("%+v: %v", p, err)
		}
	}
}

func TestValidateNamesTheSetting(t *testing.T) {
	for want, policies := range map[string][]retention.Policy{
		"MaxAge is":       {{MaxAge: -1}},
		"MaxBytes is":     {{MaxBytes: -1}},
		"need Compact":    {{TombstoneAge: 1}, {MinLag: 1}, {MaxLag: 1}, {DirtyRatio: 0.5}, {KeyMapBytes: 1}},
		"TombstoneAge is": {{Compact: true, TombstoneAge: -1}},
		"MinLag is":       {{Compact: true, MinLag: -1}},
		"MaxLag is":       {{Compact: true, MaxLag: -1}, {Compact: true, MinLag: 2, MaxLag: 1}},
		"DirtyRatio is":   {{Compact: true, DirtyRatio: -0.1}, {Compact: true, DirtyRatio: 1.1}, {Compact: true, DirtyRatio: math.NaN()}},
		"KeyMapBytes is":  {{Compact: true, KeyMapBytes: -1}, {Compact: true, KeyMapBytes: 1<<30 + 1}},
	} {
		for _, p := range policies {
			if err := p.Validate(); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%+v: got %v, want %q", p, err, want)
			}
		}
	}
}
