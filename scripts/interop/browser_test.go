//go:build interop && linux

package interop

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/holdfast/holdfast/internal/assert"
)

// browserTab is a page in headless Chromium.
type browserTab struct {
	t   *testing.T
	ctx context.Context
}

func openTab(t *testing.T, pageURL string) browserTab {
	t.Helper()
	path, err := exec.LookPath("chromium")
	assert.NoError(t, err)
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.WindowSize(1400, 1600),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.Flag("disable-gpu", true),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true))

	ctx, stopBrowser := chromedp.NewExecAllocator(newTimeoutContext(t), options...)
	t.Cleanup(stopBrowser)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)

	tab := browserTab{t: t, ctx: ctx}
	tab.loadPage(pageURL)
	return tab
}

func (b browserTab) loadPage(pageURL string) {
	b.t.Helper()
	assert.NoError(b.t, chromedp.Do(b.ctx, chromedp.Navigate(pageURL)))
}

// waitForText waits until the text of the first element that matches selector contains expected.
func (b browserTab) waitForText(selector, expected string) {
	b.t.Helper()
	condition := fmt.Sprintf("document.querySelector(%q)?.innerText?.includes(%q)", selector, expected)
	if _, err := chromedp.Run(b.ctx, chromedp.Poll[bool](condition, chromedp.WithPollingInterval(pollInterval))); err != nil {
		pageText, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string]("document.body.innerText"))
		b.t.Fatalf("expected %s to contain %q: %v; actual page:\n%s", selector, expected, err, pageText)
	}
}

func (b browserTab) clickButton(ariaLabel string) {
	b.t.Helper()
	assert.NoError(b.t, chromedp.Do(b.ctx, chromedp.Click(chromedp.CSS(fmt.Sprintf("button[aria-label=%q]", ariaLabel)))))
}

func (b browserTab) typeText(selector, text string) {
	b.t.Helper()
	assert.NoError(b.t, chromedp.Do(b.ctx, chromedp.SendKeys(chromedp.CSS(selector), text)))
}

// submitDialog types text into the open dialog unless text is empty, submits the dialog, and waits until it closes.
func (b browserTab) submitDialog(text string) {
	b.t.Helper()
	if text != "" {
		b.typeText("dialog :is(input, textarea)", text)
	}
	assert.NoError(b.t, chromedp.Do(b.ctx,
		chromedp.Click(chromedp.CSS("dialog [type=submit]")), chromedp.WaitNotPresent(chromedp.CSS("dialog"))))
}
