package metrics

import (
	"net/http"
	"runtime/pprof"
	"strconv"
	"time"

	"github.com/kauri/kauri/internal/kafka/retry"
)

// serveProfile stands in for net/http/pprof, whose import would put profiles
// on the default mux of any program that embeds a broker.
func serveProfile(w http.ResponseWriter, r *http.Request) {
	const usual, longest = 30, 300 // seconds
	name, query := r.PathValue("name"), r.URL.Query()
	w.Header().Set("Content-Type", "application/octet-stream")
	if profile := pprof.Lookup(name); profile != nil {
		debug, _ := strconv.Atoi(query.Get("debug"))
		_ = profile.WriteTo(w, debug) // only the reader can have gone
		return
	}
	if name != "profile" {
		http.NotFound(w, r)
		return
	}
	seconds, _ := strconv.Atoi(query.Get("seconds"))
	if seconds <= 0 {
		seconds = usual
	}
	if err := pprof.StartCPUProfile(w); err != nil {
		http.Error(w, err.Error(), http.StatusConflict)
		return
	}
	defer pprof.StopCPUProfile()
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(2 * longest * time.Second)) // else the profile is cut short
	retry.Sleep(r.Context(), time.Duration(min(seconds, longest))*time.Second)
}
